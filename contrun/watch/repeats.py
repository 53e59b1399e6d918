"""Telling new output from a line that only repeats with another timestamp."""

import re
import zlib
from collections import Counter

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_TIMESTAMP = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d/\d\d/\d{2,4}"
    r"|\d+:\d\d:\d\d(?:[.,:]\d+)?|(?<=[\[<])\d\d:\d\d"  # clocks, and tqdm's elapsed and remaining times
    r"|(?<![\d.])(?:1[7-9]|2[0-2])\d{8}(?:\d{3})?(?:\.\d+)?(?!\d)"  # seconds or milliseconds since the epoch
    r"|^\[ *\d+\.\d{3,}\]"  # seconds since boot
)
_WAITING = re.compile(r"wait|still|retry|stuck", re.IGNORECASE)
_ELAPSED = re.compile(r"[\d.]+ ?(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?)(?![a-z])")
_SPINNER = re.compile(r"[\u2800-\u28ff]|(?<!\S)[-\\|/](?!\S)")
_NUMBER = re.compile(r"\s*\d[\d.]*")

LONGEST_LINE = 2000
_REMEMBERED = 64  # enough for every rank of a large job to repeat a line or two of its own


def plain(line: bytes, longest: int = LONGEST_LINE) -> str:
    """A line as text, without colours and cursor moves. A checksum stands for the middle of a long one."""
    if len(line) > longest:
        half = longest // 2
        line = b"%s x%x %s" % (line[:half], zlib.crc32(line[half:-half]), line[-half:])
    return _CONTROL.sub("", line.decode(errors="replace"))


def gist(line: str) -> str:
    """A line without the parts that change by the clock alone."""
    line = _TIMESTAMP.sub("", line)
    if _WAITING.search(line):
        line = _SPINNER.sub("", _ELAPSED.sub("", line))
    return line.strip()


class Repeats:
    """The job's recent lines."""

    def __init__(self) -> None:
        self._recent: dict[str, None] = {}
        self._shapes: Counter[str] = Counter()

    def __contains__(self, line: str) -> bool:
        return gist(line) in self._recent

    def add(self, line: str) -> bool:
        """Remember a line, and say whether it is new."""
        key = gist(line)
        if not key:
            return False
        new = key not in self._recent
        if not new:
            del self._recent[key]
        self._recent[key] = None
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return new

    def count_shapes(self, lines: list[str]) -> int:
        """Note a batch of new lines. Returns how many batches so far held a like line with other numbers."""
        if len(self._shapes) > 1000:
            self._shapes.clear()
        shapes = {_NUMBER.sub("#", gist(line)) for line in lines}
        self._shapes.update(shapes)
        return max((self._shapes[shape] for shape in shapes), default=0)
