"""Whether the runs that a run comes `after` have succeeded."""

from collections.abc import Collection
from typing import NamedTuple

from contrun.store.home import Home
from contrun.store.run import Run


class Blocked(NamedTuple):
    reason: str
    for_good: bool


class Dependencies:
    """Answers are kept, so make one for each look at the queue."""

    def __init__(self, home: Home, active: Collection[str] = ()) -> None:
        self._home, self._active = home, active
        self._known: dict[tuple[str, ...], Blocked | None] = {}

    def check(self, run: Run) -> Blocked | None:
        for name, run_ids in run.record.after.items():
            if run_ids not in self._known:
                self._known[run_ids] = self._check(name, run_ids)
        found = [blocked for run_ids in run.record.after.values() if (blocked := self._known[run_ids])]
        return max(found, key=lambda blocked: blocked.for_good, default=None)

    def _check(self, name: str, run_ids: tuple[str, ...]) -> Blocked | None:
        unfinished = 0
        for earlier in map(self._home.run, run_ids):
            if earlier.id in self._active:
                unfinished += 1
                continue
            if not earlier.exists():
                return Blocked(f"it comes after {name} ({earlier.id}), which was removed", True)
            state = earlier.state()
            if state.state in ("failed", "stopped"):
                ended = "failed" if state.state == "failed" else "was stopped"
                return Blocked(f"it comes after {name} ({earlier.id}), which {ended}: {state.reason}", True)
            unfinished += not state.finished
        if not unfinished:
            return None
        left = f" ({unfinished} of {len(run_ids)} runs left)" if len(run_ids) > 1 else ""
        return Blocked(f"waiting for {name} to succeed{left}", False)
