"""Deadlines for calls that take none, such as a stat on a stalled network mount."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from contrun.errors import NoAnswer

T = TypeVar("T")


class Background(Generic[T]):
    """One call on a thread that can be abandoned. Keep it and poll `done`, so stuck calls don't pile up."""

    def __init__(self, what: str, call: Callable[[], T]) -> None:
        self.what = what
        self._values: list[T] = []
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), name=what, daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._values.append(call())
        except BaseException as error:
            self._error = error

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def result(self, seconds: float | None = 0) -> T:
        """The call's value or exception, or NoAnswer if it still runs after `seconds`."""
        self._thread.join(seconds)
        if not self.done:
            raise NoAnswer(f"{self.what} gave no answer within {seconds:g}s")
        if self._error is not None:
            raise self._error
        return self._values[0]


def within(seconds: float, what: str, call: Callable[[], T]) -> T:
    """Return `call()`, or raise NoAnswer once it has taken `seconds`."""
    return Background(what, call).result(seconds)
