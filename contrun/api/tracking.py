"""Follows runs to their end without a call to any other process."""

import time
from collections.abc import Callable, Sequence

from contrun.errors import ContrunError
from contrun.scheduler.registry import revive
from contrun.store import journal
from contrun.store.run import Run
from contrun.store.state import RunState

_REVIVE_SECONDS = 2.0


class Tracker:
    """A run's state, read again only when its journal has changed."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._signature = journal.signature(run.journal_folder)
        self._state = run.state()
        self._revived = time.monotonic()

    def state(self) -> RunState:
        if not self._state.finished and time.monotonic() - self._revived > _REVIVE_SECONDS:
            self._revived = time.monotonic()
            revive(self.run.home)
            if not self.run.exists():
                raise ContrunError(f"run {self.run.id} was removed")
        signature = journal.signature(self.run.journal_folder)
        if signature != self._signature:
            self._signature, self._state = signature, self.run.state()
        return self._state


def wait(
    runs: Sequence[Run], timeout: float | None = None, watch: Callable[[Run, RunState], None] | None = None
) -> list[RunState]:
    """The runs' final states. Raises TimeoutError after `timeout` seconds, and leaves the runs alone."""
    began, states = time.monotonic(), []
    for tracker in map(Tracker, runs):
        while not (state := tracker.state()).finished:
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"{tracker.run.label} is still {state.state}")
            if watch:
                watch(tracker.run, state)
            time.sleep(0.05 if waited < 60 else 0.25)
        states.append(state)
    return states
