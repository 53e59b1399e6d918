"""What a shell line or a Python module would go on to run, as far as its text tells.

This goes by patterns, so all that it finds is a guess: fit for warnings and display, never for a refusal.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from contrun.spec.model import WORK, Command

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
_KEYWORDS = {"if", "then", "else", "do", "!", "{", "exec", "time", "nohup"}
_LAUNCHERS = {
    "env",
    "nice",
    "ionice",
    "stdbuf",
    "timeout",
    "taskset",
    "numactl",
    "srun",
    "mpirun",
    "xvfb-run",
}
_WORD = re.compile(r"""(?:\$\([^()\n]*\)|"[^"\n]*"|'[^'\n]*'|[^\s;&|()<>"'])+|&&|\|\||[;&|()]""")
_OWN_FOLDER = re.compile(r"^(\$\(dirname [^()]*\)|\$\{(0|BASH_SOURCE\S*)%/\*\})")
_IMPORT = re.compile(r"[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+\(?([\w., \t]*)")


class Script(NamedTuple):
    path: str  # as the job sees it
    cwd: str
    how: str  # shell, python, direct (by its #! line) or named (an argument, which may be run)


def as_shell_line(command: Command) -> str:
    if isinstance(command, str):
        return command
    if len(command) > 2 and posixpath.basename(command[0]) in _SHELLS and _takes_line(command[1]):
        return command[2]
    return shlex.join(command)


def simple_commands(command: Command) -> Iterator[list[str]]:
    """The words of each, without quotes. A line that is handed to `sh -c` or `eval` counts too."""
    for words in _statements(command) if isinstance(command, str) else [list(command)]:
        yield [_unquoted(word) for word in words]
        for before, word in pairwise(words):
            if _takes_line(before) or before == "eval":
                yield from simple_commands(word[1:-1] if word.startswith(("'", '"')) else word)


def shell_calls(text: str, cwd: str, folder: str) -> Iterator[Script]:
    """The files that shell text runs. `folder` is the text's own."""

    def locate(word: str) -> str:
        word = _OWN_FOLDER.sub(lambda _: folder, _unquoted(word))
        word = re.sub(r"^\$\{?(PWD|CONTRUN_WORK)\}?", lambda m: cwd if m[1] == "PWD" else WORK, word)
        # Any other variable at the start most often holds the script's own folder.
        return posixpath.normpath(posixpath.join(cwd, re.sub(r"^\$\{?\w+\}?(?=/)", lambda _: folder, word)))

    for words in _statements(text):
        program, *arguments = _without_launchers(words) or [""]
        operands = [word for word in arguments if not word.startswith("-") and word != "pipefail"]
        if program == "cd" and operands:
            cwd = locate(operands[0])
        elif posixpath.basename(program) in (*_SHELLS, "source", ".") and operands:
            if any(map(_takes_line, arguments[: arguments.index(operands[0])])):
                yield from shell_calls(operands[0][1:-1], cwd, folder)
            else:
                yield Script(locate(operands[0]), cwd, "shell")
        elif "/" in program:
            yield Script(locate(program), cwd, "direct")
        for before, word in pairwise(words):
            if before == "-m" and re.fullmatch(r"[\w.]+", word):
                yield from _modules(word, cwd, cwd)
            elif word.strip("\"'").endswith((".py", ".sh")):
                yield Script(locate(word), cwd, "named")


def imported_modules(text: str) -> Iterator[str]:
    """Dotted names, with the leading dots of a relative import. `from a import b` gives `a` and `a.b`."""
    for match in filter(None, map(_IMPORT.match, text.split("\n"))):
        package = match[1] or ""
        if package:
            yield package
        prefix = f"{package}." if package.strip(".") else package
        yield from (prefix + one.split()[0] for one in match[2].split(",") if one.strip())


def python_imports(text: str, folder: str, cwd: str) -> Iterator[Script]:
    """Where the modules that this text imports would be, if they are the project's own."""
    for module in imported_modules(text):
        dots = len(module) - len(module.lstrip("."))
        for root in [posixpath.join(folder, *[".."] * (dots - 1))] if dots else dict.fromkeys((folder, cwd)):
            yield from _modules(module, root, cwd)


def _modules(dotted: str, root: str, cwd: str) -> Iterator[Script]:
    if dotted.strip("."):
        path = posixpath.normpath(posixpath.join(root, *dotted.split(".")))
        for ending in (".py", "/__init__.py", "/__main__.py"):
            yield Script(path + ending, cwd, "python")


def _takes_line(option: str) -> bool:
    return bool(re.fullmatch(r"-\w*c", option))


def _unquoted(word: str) -> str:
    return word.replace('"', "").replace("'", "")


def _statements(text: str) -> Iterator[list[str]]:
    """Each simple command, roughly as a shell splits them."""
    for line in text.replace("\\\n", " ").split("\n"):
        words: list[str] = []
        for word in [*_WORD.findall(line[:2000]), ";"]:
            if word[0] not in ";&|()#":
                words.append(word)
                continue
            if words:
                yield words
            if word[0] == "#":
                break
            words = []


def _without_launchers(words: list[str]) -> list[str]:
    """The words from the program that does the work on: `A=1 timeout 1h bash a.sh` from `bash`."""
    launched = False
    for index, word in enumerate(words):
        launched = launched or word in _LAUNCHERS
        own = word in _KEYWORDS or word in _LAUNCHERS or re.match(r"\w+=", word)
        if not (own or (launched and re.match(r"[-\d]", word))):
            return words[index:]
    return []
