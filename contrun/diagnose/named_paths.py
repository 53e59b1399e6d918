"""The files that an error names, written as the job wrote them: a relative path stays relative."""

import re
from collections.abc import Iterable, Iterator

from contrun.watch.evidence import Frame

_MOST = 20
_QUOTED = r"""(?<![^\W_bfru])(?:'([^'\n]*)'|"([^"\n]*)")"""
_WORD = r"""([^\s'"`<>()\[\]{},;=]+)"""
_CLASS = re.compile(r"^[\w.]+(?=:|$)|\[Errno \d+\] [^:]*")  # and the name of an errno, such as Input/output
_FILE = re.compile(r".*[^\W\d].*/.*|.*/.*[^\W\d].*|.*\w\.[^\W\d][\w-]*")
# URLs, templates, and the places in a library's own source that its messages cite.
_NO_FILE = re.compile(r"://|[{}%*]|\.(?:cc|cpp|cu|h|py):\d")


def named_paths(messages: Iterable[str], frames: Iterable[Frame]) -> list[str]:
    """Those in the messages, then the string literals on the user's own lines of the traceback."""
    said = (text for line in messages for text in _texts(f"{_QUOTED}|{_WORD}", _CLASS.sub("", line)))
    written = (text for one in frames if one.own and one.source for text in _texts(_QUOTED, one.source))
    found = (text for text in (*said, *written) if _FILE.fullmatch(text) and not _NO_FILE.search(text))
    return list(dict.fromkeys(found))[:_MOST]


def _texts(pattern: str, line: str) -> Iterator[str]:
    for match in re.finditer(pattern, line):
        text = match[match.lastindex or 0].rstrip(".:!?")
        if len(text) <= 400:
            yield text
