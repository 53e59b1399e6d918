"""One attempt's output: the job's bytes, a side index of times, and the gap that the cap leaves."""

import os
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from contrun.store.durable import read_json
from contrun.store.run import Run

CHUNK = 256 << 10
MARK = struct.Struct("<dQ")  # by this time, the log had reached this size


@dataclass(frozen=True)
class Gap:
    """Stands for bytes that were dropped to keep the log under its cap."""

    size: int


class Log:
    def __init__(self, run: Run, number: int) -> None:
        folder = run.attempt_folder(number)
        self.number = number
        self.path, self.times_path, self.gap_path = (
            folder / "output.log",
            folder / "times",
            folder / "gap.json",
        )

    def size(self) -> int:
        try:
            # Opening makes NFS fetch the current size.
            with open(self.path, "rb", buffering=0) as file:
                return os.fstat(file.fileno()).st_size
        except FileNotFoundError:
            return 0

    def gap(self) -> tuple[int, int]:
        start, end = read_json(self.gap_path) or (0, 0)
        return start, end

    def read(self, start: int, end: int) -> bytes:
        """A range as it is on disk. The gap reads as NULs."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), max(end - start, 0), start)
        except FileNotFoundError:
            return b""

    def tail(self, limit: int = 64 << 10) -> bytes:
        """The last bytes, without the NULs that a power cut leaves."""
        size = self.size()
        return self.read(max(size - limit, self.gap()[1]), size).replace(b"\0", b"")

    def chunks(self, start: int, end: int) -> Iterator[tuple[int, bytes | Gap]]:
        """Each piece of a range with its offset, in bounded memory."""
        while start < end:
            data = self.read(start, min(start + CHUNK, end))
            # The gap is recorded before it is punched, so looking after the read can't miss it.
            gap_start, gap_end = self.gap()
            if gap_start <= start < gap_end:
                yield start, Gap(gap_end - start)
                start = gap_end
                continue
            if start < gap_start < gap_end:
                data = data[: gap_start - start]
            if not data:
                return
            yield start, data
            start += len(data)

    def start_of_last(self, lines: int, end: int) -> tuple[int, int]:
        """Where the last `lines` lines before `end` start, and how many of them this log lacks."""
        if lines == 0 or end == 0:
            return end, lines
        gap_start, gap_end = self.gap()
        position = end - 1  # a final newline ends the last line and starts none
        while position > 0:
            if gap_start < position <= gap_end:
                position = gap_start
                continue
            start = max(position - CHUNK, gap_end if position > gap_end else 0)
            data = self.read(start, position)
            found = data.count(b"\n")
            if found >= lines:
                return start + len(data.rsplit(b"\n", lines)[0]) + 1, 0
            lines, position = lines - found, start
        return 0, lines - 1


class Times:
    """When each part of a log was written, to about a second."""

    def __init__(self, log: Log) -> None:
        self._log, self._read = log, 0
        self._times: list[float] = []
        self._sizes: list[int] = []
        self._refresh()

    def _refresh(self) -> None:
        try:
            with open(self._log.times_path, "rb") as file:
                file.seek(self._read)
                data = file.read()
        except FileNotFoundError:
            return
        data = data[: len(data) - len(data) % MARK.size]
        self._read += len(data)
        for when, size in MARK.iter_unpack(data):
            if size > (self._sizes[-1] if self._sizes else 0):
                self._times.append(when)
                self._sizes.append(size)

    def at(self, offset: int) -> float:
        if not self._sizes or offset >= self._sizes[-1]:
            self._refresh()
        index = bisect_right(self._sizes, offset)
        return self._times[index] if index < len(self._times) else self._log.path.stat().st_mtime

    def offset(self, since: float) -> int:
        """The first byte written at or after `since`."""
        size = self._log.size()
        if not size or self._log.path.stat().st_mtime < since:
            return size
        index = bisect_left(self._times, since)
        return self._sizes[index - 1] if index else 0
