"""A deadline for long work on a user's file system: it may take hours, but must keep moving."""

import time
from collections.abc import Callable
from typing import TypeVar

from contrun.base.deadline import Background
from contrun.errors import NoAnswer

T = TypeVar("T")

STALLED = 300.0


class Abandoned(Exception):
    """Nobody waits for this work any more, so it must change nothing further."""


class Keepalive:
    """The worker beats before each step. The waiter watches the beats, and may call the work off."""

    def __init__(self) -> None:
        self._due = time.monotonic() + STALLED
        self._abandoned = False

    def beat(self, seconds: float = STALLED) -> None:
        """`seconds` is how long the next step may take."""
        if self._abandoned:
            raise Abandoned
        self._due = time.monotonic() + seconds

    def abandon(self) -> None:
        self._abandoned = True

    @property
    def stalled(self) -> bool:
        return time.monotonic() > self._due


def while_moving(what: str, work: Callable[[Keepalive], T]) -> T:
    """Return `work(keepalive)`, or raise NoAnswer once it has stalled."""
    keepalive = Keepalive()
    task = Background(what, lambda: work(keepalive))
    try:
        while not task.done and not keepalive.stalled:
            try:
                return task.result(1)
            except NoAnswer:
                continue
        if task.done:
            return task.result()
        raise NoAnswer(f"{what} has stalled", "check that the run's folders and volumes can be read")
    finally:
        keepalive.abandon()
