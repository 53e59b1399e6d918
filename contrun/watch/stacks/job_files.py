"""A job's files as one of its processes sees them: its source by function, its lock files and its logs."""

import os
import posixpath
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from contrun.watch.evidence import Frame
from contrun.watch.stacks.source import Sources

_LAYOUT = (tokenize.NL, tokenize.COMMENT)


class _Function(NamedTuple):
    name: str
    first: int  # the line of `def`
    body: int  # the first line after its header
    last: int


class JobFiles(Sources):
    def quote(self, frame: Frame) -> str | None:
        """A frame's line, unless the file has changed, or the number is wrong, and it lies elsewhere."""
        inside = is_inside(self.lines(frame.file), frame.function, frame.line)
        return self.line(frame.file, frame.line) if inside else None

    def function(self, frame: Frame) -> str:
        """The source of a frame's function; of the whole file, if there is none."""
        lines = self.lines(frame.file)
        around = (one for one in _functions(tuple(lines)) or () if one.first <= frame.line <= one.last)
        found = next(around, None)
        return "\n".join(lines[found.first - 1 : found.last] if found else lines)

    def modified(self, path: str) -> float | None:
        with suppress(OSError, ValueError), self._tree.parent(self._locate(path)) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False).st_mtime
        return None

    def completed(self, start: str) -> str | None:
        """The one path that begins so."""
        with suppress(OSError, ValueError), self._tree.parent(self._locate(start)) as (folder, name):
            (whole,) = (one for one in os.listdir(folder) if one.startswith(name))
            return posixpath.join(posixpath.dirname(start), whole)
        return None

    def tail(self, path: str, size: int) -> bytes | None:
        with suppress(OSError, ValueError), self._tree.open(self._locate(path)) as file:
            file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
            return file.read(size)
        return None


def is_inside(lines: Sequence[str], function: str, line: int) -> bool:
    """Whether a frame of that function can stand on that line."""
    functions = _functions(tuple(lines))
    if functions is None or (function.startswith("<") and function != "<module>"):
        return True  # a lambda or a comprehension may be anywhere
    if named := [one for one in functions if one.name == function]:
        return any(one.first <= line <= one.last for one in named)
    if function == "<module>":
        return not any(one.body <= line <= one.last for one in functions)
    return any(text.lstrip().startswith(f"class {function}") for text in lines[:line])


@lru_cache(maxsize=16)
def _functions(lines: tuple[str, ...]) -> list[_Function] | None:
    """Inner ones first. Tokens, unlike a syntax tree, can be had of Python 2 too."""
    found: list[_Function] = []
    blocks: list[_Function | None] = []
    header, previous, ended = None, "", 0
    try:
        for token in tokenize.generate_tokens((f"{line}\n" for line in lines).__next__):
            if token.type in _LAYOUT:
                continue
            if header and header.body and token.type != tokenize.INDENT:  # all on one line
                found.append(header)
                header = None
            if previous == "def":
                header = _Function(token.string, token.start[0], 0, 0)
            elif token.type == tokenize.NEWLINE:
                ended = token.start[0]
                header = header and header._replace(body=ended + 1, last=ended)
            elif token.type == tokenize.INDENT:
                blocks.append(header)
                header = None
            elif token.type == tokenize.DEDENT and (closed := blocks.pop()):
                found.append(closed._replace(last=ended))
            previous = token.string
    except (tokenize.TokenError, SyntaxError):
        return None
    return [*found, header] if header else found
