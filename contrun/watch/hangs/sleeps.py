"""The sleeps and timeouts that a job's threads are in. A job that will wake by itself is given until then."""

from collections.abc import Sequence
from dataclasses import dataclass

from contrun.watch.evidence import Thread
from contrun.watch.hangs.verdict import Sleep

_DAY = 86400.0


@dataclass
class _Seen:
    began: float  # no earlier than this
    seconds: float | None  # what was left of it at first sight
    ends: float


class Sleeps:
    def __init__(self, patience: float, clock: float) -> None:
        self._patience, self._looked = patience, clock
        self._seen: dict[tuple[int, int], _Seen] = {}  # by thread and its count of wakes

    def looked(self, sleepers: Sequence[Thread], clock: float) -> None:
        lengths = {(one.tid, one.wakes): one.wait.seconds for one in sleepers if one.wait}
        for key, seen in list(self._seen.items()):
            if key not in lengths:
                seen.ends = min(seen.ends, clock)
                if clock > seen.ends + self._patience:
                    del self._seen[key]
            elif seen.seconds is None:
                seen.ends = seen.began + _DAY  # it is long, and its length can't be read
        for key, seconds in lengths.items():
            if key not in self._seen and (seconds or 0) <= _DAY:
                self._seen[key] = _Seen(self._looked, seconds, clock + (seconds or 0))
        self._looked = clock

    def at(self, clock: float) -> tuple[Sleep, ...]:
        """Each comes with some time after it, for the job to show that it goes on."""
        return tuple(
            Sleep(clock - one.began, one.ends + min(self._patience, one.ends - one.began) - clock)
            for one in self._seen.values()
        )
