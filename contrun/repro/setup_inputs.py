"""What a `setup` command depends on, as far as its text tells: files, folders and variables."""

import glob
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from contrun.repro.context import describe
from contrun.repro.setup_python import mentions, module_files
from contrun.runtime import folders
from contrun.spec.model import WORK, Spec

_WORD = re.compile(r"[^\s;&|<>()'\"`=,\[\]]+")
_QUOTED = r"""\\.|"(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_COMMAND = re.compile(rf"(?:{_QUOTED}|[^;&|\n()])+")
_COMMENT = re.compile(rf"(?m)({_QUOTED})|(?:^|\s)#.*")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_INSTALLER_SETTING = re.compile(r"(?:PIP|UV|CONDA|MAMBA|POETRY|CMAKE)_|TORCH_CUDA_ARCH_LIST|C(?:XX)?FLAGS")
_FOLLOWED = (".txt", ".in", ".pip", ".sh", ".bash", ".yml", ".yaml", "Makefile", ".py")
_FOLLOWED_SIZE = 1 << 20
_MOST_IN_A_VOLUME = 10_000

# Programs that read files which the command line doesn't name.
_IMPLIED = {
    "make": (".",),
    "setup.py": (".",),
    "poetry": ("pyproject.toml", "poetry.lock"),
    "uv": ("pyproject.toml", "uv.lock"),
    "pdm": ("pyproject.toml", "pdm.lock"),
    "pipenv": ("Pipfile", "Pipfile.lock"),
    "conda": ("environment.yml",),
    "mamba": ("environment.yml",),
    "npm": ("package.json", "package-lock.json"),
}


@dataclass
class Inputs:
    files: dict[str, object] = field(default_factory=dict)  # a path of the job's, and what it holds
    variables: set[str] = field(default_factory=set)

    def settings(self, env: Mapping[str, str]) -> dict[str, str]:
        """The part of `env` that can change what gets installed."""
        return {
            name: value
            for name, value in env.items()
            if name in self.variables or _INSTALLER_SETTING.match(name)
        }


def find_inputs(spec: Spec, code: Path | None, paths: Sequence[str] | None, workdir: str) -> Inputs:
    """Follow the command into the scripts and requirement files that it names.

    `paths` are the entries of `code` that count, or None if all do. A named folder counts whole.
    """
    inputs, seen = Inputs(), set()
    pending = [(spec.setup or "", workdir, False)]
    fill = _filler({**spec.env, "CONTRUN_WORK": WORK, "PWD": workdir})
    while pending:
        text, beside, is_python = pending.pop()
        whole = []
        if is_python:
            found = mentions(text)
            inputs.variables.update(found.variables)
            text, whole = "\n".join(found.texts), [*found.texts, *found.modules]
        text = _COMMENT.sub(r"\1", text)
        inputs.variables.update(_VARIABLE.findall(text))
        for named in _paths_in(re.sub(r"\$\{?(\w+)\}?", fill, text), whole, {beside, workdir}):
            for seen_as, path, in_code in _matches(spec, code, named):
                if seen_as in seen:
                    continue
                seen.add(seen_as)
                inputs.files[seen_as] = _in_code(code, path, paths) if code and in_code else _in_volume(path)
                if script := _script(path):
                    is_python = path.suffix == ".py" or bool(re.match(r"#!.*python", script))
                    pending.append((script, posixpath.dirname(seen_as), is_python))
    return inputs


def _script(path: Path) -> str | None:
    """The text of a file that may name others."""
    if not path.is_file() or path.stat().st_size >= _FOLLOWED_SIZE:
        return None
    if path.name.endswith(_FOLLOWED):
        return path.read_text(errors="replace")
    with suppress(PermissionError), path.open("rb") as file:  # `setup` is root, and may read more
        if file.read(2) == b"#!":
            return "#!" + file.read().decode(errors="replace")
    return None


def _commands(text: str) -> Iterator[list[str]]:
    """Each command's words, read twice: quotes may hold more commands, or one name with spaces."""
    text = text.replace("\\\n", " ")
    yield from map(_WORD.findall, re.split(r"[;&|\n()]", text))
    for command in _COMMAND.findall(text):
        if re.search(r"['\"\\]", command):
            with suppress(ValueError):  # a quote that doesn't close
                yield [re.sub(r"^\d*[<>]+|^[\w-]+=", "", word) for word in shlex.split(command)]


def _paths_in(text: str, whole: Sequence[str], bases: set[str]) -> set[str]:
    """Every path that a word of the text, or one of `whole`, could mean, from any folder it may be run in."""
    words = list(whole)
    for first, *rest in filter(None, _commands(text)):
        if first in ("cd", "pushd"):
            bases |= {
                posixpath.join(base, folder) for base in bases for folder in rest[:1] if len(bases) < 64
            }
            continue
        # A dot that starts a command reads a script, and doesn't mean the folder.
        words += rest if first == "." and rest else [first, *rest]
        programs = [first, *(word for word in rest if word == "setup.py")]
        words += [name for one in programs for name in _IMPLIED.get(posixpath.basename(one), ())]
        words += [
            file
            for flag, name in pairwise(rest)
            if flag == "-m" and name.replace(".", "_").isidentifier()
            for file in module_files(name)
        ]
    bare = filter(None, (re.sub(r"^(?:-[rcef](?=.)|file:(?://)?)", "", word) for word in words))
    return {posixpath.normpath(posixpath.join(base, word)) for word in bare for base in bases}


def _filler(values: Mapping[str, str]) -> Callable[[re.Match[str]], str]:
    return lambda match: values.get(match[1], match[0])


def _matches(spec: Spec, code: Path | None, pattern: str) -> Iterator[tuple[str, Path, bool]]:
    """What a path or glob of the job's means on the host, and whether that is in the code."""
    places = [(one.target, one.source, False) for one in spec.volumes if not one.named]
    places += [(WORK, str(code), True)] if code else []
    for target, source, in_code in sorted(places, key=lambda place: -len(place[0])):
        if pattern == target:
            yield target, Path(source), in_code
            return
        if pattern.startswith(f"{target}/") and "\0" not in pattern:
            inside = pattern[len(target) + 1 :]
            for found in (
                *glob.glob(inside, root_dir=source),
                *glob.glob(glob.escape(inside), root_dir=source),
            ):
                yield f"{target}/{found}", Path(source, found), in_code
            return


def _in_code(code: Path, path: Path, paths: Sequence[str] | None) -> object:
    path = Path(os.path.realpath(path))
    if not path.is_dir():
        return describe(path)[1] if path.exists() else None
    code = Path(os.path.realpath(code))
    below = path.rglob("*") if paths is None else (code / one for one in paths)
    return sorted((str(one.relative_to(path)), describe(one)[1]) for one in below if one.is_relative_to(path))


def _in_volume(path: Path) -> object:
    """Sizes and times only, and not of everything: a volume may hold a whole data set."""
    found = []
    for one in (path, *(path.iterdir() if path.is_dir() else ())):
        if one.is_file():
            found.append((one.name, one.stat().st_size, one.stat().st_mtime_ns))
        if len(found) > _MOST_IN_A_VOLUME:
            return None
    return sorted(found)


def in_work(inputs: Inputs) -> list[str]:
    """The named files and folders that lie in the code, relative to it."""
    return [inside for path in inputs.files if (inside := folders.under_work(path))]
