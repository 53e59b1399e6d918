"""Finds the examples in the README and docs: specs, command lines and links."""

import re
import shlex
import textwrap
from typing import NamedTuple

from tests.rig.system import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md")), *sorted(REPO.glob("images/**/*.md"))]

_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
_SHELLS = ("", "bash", "console", "sh", "shell", "text")
_PREFIXES = ("do", "then", "if", "until", "while", "sudo", "time", "watch", "!")


class Example(NamedTuple):
    place: str
    text: str


def _examples(pattern, wanted, fenced):
    for page in PAGES:
        text = page.read_text()
        if not fenced:
            text = _FENCE.sub(lambda block: "\n" * block[0].count("\n"), text)
        for match in pattern.finditer(text):
            if wanted(match):
                line = text.count("\n", 0, match.start()) + 1
                yield Example(f"{page.relative_to(REPO)}:{line}", textwrap.dedent(match[match.lastindex]))


def blocks(*languages):
    return list(_examples(_FENCE, lambda match: match[1] in languages, fenced=True))


def shell_blocks():
    return blocks(*_SHELLS)


def inline_code():
    return list(_examples(re.compile(r"`([^`]+)`"), bool, fenced=False))


def links():
    return list(_examples(re.compile(r"\]\(([^)\s]+)\)"), lambda match: "://" not in match[1], fenced=False))


def typed_lines(block):
    """The lines that a user types. In a transcript, those are the ones behind a prompt."""
    lines = block.replace("\\\n", " ").splitlines()
    return [line[2:] for line in lines if line.startswith("$ ")] or lines


def contrun_calls(line):
    """The arguments of each `contrun` command in a shell line."""
    substitution = re.compile(r"[$<]\(([^()]*)\)")
    calls = [call for inner in substitution.findall(line) for call in contrun_calls(inner)]
    if not re.search(r"(^|[\s/])contrun ", line := substitution.sub("VALUE", line)):
        return calls
    lexer = shlex.shlex(re.sub(r"\d?>&\d|\s\d(?=>)", " ", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    try:
        for word in lexer:
            if word and set(word) <= set("&|;<>()"):
                commands.append([])
            elif commands[-1] or not (word in _PREFIXES or re.match(r"\w+=", word)):
                commands[-1].append(word)
    except ValueError:
        if line.lstrip().startswith("contrun "):
            raise
    return calls + [words[1:] for words in commands if words and re.fullmatch(r"(.*/bin/)?contrun", words[0])]
