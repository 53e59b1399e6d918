"""Tracebacks that a job passes through its own logger, so that each line has a time and a level before it."""

import re
from collections.abc import Sequence

_FRAME = re.compile(r'(\S.{0,200}?)( *)File "[^"]+", line \d+, in \S+')
_NOT_SOURCE = re.compile(r"(?:\w+\.)*[A-Z]\w*(?:Error|Exception|Interrupt|Exit)\b(?!\()|File \"")


def without_logger_prefix(lines: Sequence[str]) -> list[str]:
    """The prefix is whatever stands before a frame, and before the line after it, numbers aside."""
    found, index = list(lines), 0
    while index < len(found) - 1:
        frame = _FRAME.fullmatch(found[index])
        prefix = frame and re.compile(re.sub(r"(?:\\ )*\d+", r" *\\d+", re.escape(frame[1])))
        if (
            frame
            and prefix
            and (following := prefix.match(found[index + 1]))
            and following[0] != lines[index + 1]
        ):
            index = _strip(found, index, prefix, len(frame[2]))
        else:
            index += 1
    return found


def _strip(lines: list[str], first: int, prefix: re.Pattern[str], gap: int) -> int:
    """Strip the run of lines around a frame that share its prefix, and return where that ends."""
    start = first
    while start > max(first - 2, 0) and prefix.match(lines[start - 1]):  # the header, and its thread's name
        start -= 1
    index = start
    while index < len(lines) and (match := prefix.match(lines[index])):
        rest = lines[index][match.end() :]
        if gap >= 2:
            lines[index] = rest.removeprefix(" " * (gap - 2))
        else:
            lines[index] = _indented(rest.strip(), lines[index - 1] if index else "")
        index += 1
    return index


def _indented(line: str, above: str) -> str:
    """For a logger that strips each line."""
    if line.startswith('File "'):
        return f"  {line}"
    return f"    {line}" if above.startswith('  File "') and not _NOT_SOURCE.match(line) else line
