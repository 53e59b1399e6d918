"""Looks after a live attempt's log from outside: its index of times, its flushing, and the run's cap."""

import os
from collections.abc import Sequence
from contextlib import suppress

from contrun.base.deadline import Background
from contrun.base.units import format_size
from contrun.store.durable import write_json
from contrun.store.log import MARK, Log
from contrun.store.writer import Writer

_FLUSH_SECONDS = 5
_SEEN_SECONDS = 30
_MARKS = 200_000  # marks grow sparser with an attempt's age, so a month costs about 10 MB at worst


def gaps(sizes: Sequence[int], cap: int) -> list[tuple[int, int]]:
    """What to drop from each attempt's log: all but the run's first quarter of the cap and its end."""
    start, end = cap // 4, sum(sizes) - cap * 2 // 3
    found, offset = [], 0
    for size in sizes:
        found.append((min(max(start - offset, 0), size), min(max(end - offset, 0), size)))
        offset += size
    return found


class LogUpkeep:
    def __init__(self, writer: Writer, number: int, now: float) -> None:
        self._writer, self._cap = writer, writer.run.spec.resources.log
        self._logs = [Log(writer.run, one) for one in range(1, number + 1)]
        self._log = self._logs[-1]
        self._began = self._flushed = now
        self._marked = self._seen = float("-inf")
        self._size = self._flushed_size = 0
        self._flush: Background[None] | None = None
        self._outside = self._count_outside()

    def _count_outside(self) -> int:
        """What the run's logs hold, less the size of the live one."""
        dropped = sum(end - start for start, end in map(Log.gap, self._logs))
        return sum(log.size() for log in self._logs[:-1]) - dropped

    def tick(self, now: float, last: bool = False) -> None:
        with suppress(OSError):  # a full disk must not end supervision
            found = os.stat(self._log.path)
            if found.st_size + self._outside > self._cap:
                self._drop_middle()
            if found.st_size > self._size and (last or now - self._marked >= (now - self._began) / _MARKS):
                self._size, self._marked = found.st_size, now
                with open(self._log.times_path, "ab", buffering=0) as file:
                    file.truncate(file.tell() - file.tell() % MARK.size)
                    file.write(MARK.pack(found.st_mtime, found.st_size))
            if now - self._seen >= _SEEN_SECONDS:
                self._seen = now
                self._log.path.with_name(
                    "alive"
                ).touch()  # dates a silent job's end, if the machine goes down
        idle = self._flush is None or self._flush.done
        if idle and self._size > self._flushed_size and now - self._flushed >= _FLUSH_SECONDS:
            self._flushed, self._flushed_size = now, self._size
            self._flush = Background("flushing the log", self._sync)

    def _sync(self) -> None:
        """So that the last lines are there after a frozen machine's reset."""
        with open(self._log.path, "rb") as file:
            os.fdatasync(file.fileno())

    def _drop_middle(self) -> None:
        from contrun.base.blocks import punch

        cap = format_size(self._cap)
        for log, (start, end) in zip(
            self._logs, gaps([log.size() for log in self._logs], self._cap), strict=True
        ):
            old_start, old_end = log.gap()
            start, end = (
                old_start if old_end else _next_line(log, start, end),
                _next_line(log, end, log.size()),
            )
            if end <= max(start, old_end):
                continue
            with open(log.path, "r+b") as file:
                try:
                    punch(file.fileno(), os.fstat(file.fileno()).st_size + (1 << 40), 1)
                except OSError:
                    self._cap = 1 << 62
                    self._writer.warn(
                        "log",
                        f"the log is over its cap of {cap}, but this file system can't free part of a file",
                    )
                    return
                # Readers must learn of the gap before it reads as NULs.
                write_json(log.gap_path, [start, end])
                punch(file.fileno(), start, end - start)
        self._outside = self._count_outside()
        self._writer.warn("log", f"the log reached `resources.log`, {cap}: its start and its end are kept")


def _next_line(log: Log, offset: int, limit: int) -> int:
    """The start of a line at or just after `offset`, if one is near."""
    if offset in (0, limit):
        return offset
    return offset + max(log.read(offset - 1, min(offset + 1024, limit)).find(b"\n"), 0)
