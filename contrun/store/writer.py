"""The one door for changes to a run: take its lock, check the change, write the journal."""

import threading
from contextlib import suppress
from typing import TypeVar

from contrun.base.clock import Clock
from contrun.errors import ContrunError
from contrun.store import events
from contrun.store.journal import Journal
from contrun.store.locks import Lock
from contrun.store.outcome import State
from contrun.store.run import Run
from contrun.store.state import NEXT

W = TypeVar("W", bound="Writer")


class Busy(ContrunError):
    """Another process is the run's writer. Leave it a request instead."""


class Writer:
    """Holds the run's lock until closed, and keeps `state` equal to the journal. Threads may share it."""

    clock = Clock()

    def __init__(
        self, run: Run, seconds: float = 0, new_segment: bool = False, lock: str | None = None
    ) -> None:
        """A cluster's allocation names its own `lock`: between allocations, segments keep writers apart."""
        held = Lock.take(run.home.lock_folder(lock or run.id), seconds)
        if held is None:
            raise Busy(f"run {run.id} is in use by another contrun process", "try again in a moment")
        self.run, self._lock, self._mutex = run, held, threading.RLock()
        try:
            self.journal = Journal(run.journal_folder, new_segment)
            self.state = run.state()
        except BaseException:
            held.release(remove=True)
            raise

    def __enter__(self: W) -> W:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.journal.close()
        self._lock.release(remove=True)

    def record(self, event: events.Event) -> None:
        """Append an event durably."""
        entry = {**event.to_entry(), "at": self.clock.time()}
        with self._mutex:
            self.journal.append(entry)
            self.state.apply(entry)

    def enter(self, state: State, reason: str = "") -> None:
        """Go to a state, unless the run is in it for this very reason."""
        with self._mutex:
            if (state, reason) != (self.state.state, self.state.reason) or state not in NEXT[state]:
                self.change(events.Entered(state, reason))

    def change(self, event: events.Entered) -> None:
        with self._mutex:
            if event.state not in NEXT[self.state.state]:
                raise ValueError(f"run {self.run.id} can't go from {self.state.state} to {event.state}")
            self.record(event)

    def warn(self, key: str, text: str | None) -> None:
        """Show `text` in `ps` and `why` in place of the last warning with this key; None clears it.

        Each change is a journal line, so keep fast-moving figures out of the text.
        """
        if self.state.warnings.get(key) != text:
            with suppress(OSError):
                self.record(events.Warned(key, text))
