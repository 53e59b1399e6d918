"""Counts the crashes of a background process, and reads its error from its log."""

import signal
import time
from dataclasses import dataclass
from pathlib import Path

from contrun.base.text import screen_lines
from contrun.store.run import Run
from contrun.store.state import RunState

_LOG_TAIL = 64 << 10
_LONGEST_ERROR = 400
_STEADY_SECONDS = 60.0
_LONGEST_DELAY = 10.0
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Crashes:
    """Crashes in a row, between which the run got no further."""

    error: str  # of the latest
    log: Path
    count: int
    since: float  # on the monotonic clock

    @property
    def repeated(self) -> bool:
        return self.count >= 2

    @property
    def lasting(self) -> bool:
        """With the delays between them that is about ten seconds, which an upgrade of contrun fits into."""
        return self.count >= 7

    def describe(self, run: Run, process: str) -> str:
        from contrun.store.redact import redactor

        return f"contrun's {process} keeps crashing: {redactor(run)(self.error)[:_LONGEST_ERROR]}"


class Restarts:
    """One process that is started again whenever it ends. `crashes` says whether that is of any use."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.crashes: Crashes | None = None
        self._started, self._delay, self._offset = float("-inf"), 0.0, 0
        self._stage: object = None

    def due(self) -> bool:
        return time.monotonic() >= self._started + self._delay

    def starting(self) -> None:
        now = time.monotonic()
        quick = now - self._started < self._delay + _LONGEST_DELAY
        self._delay = min(self._delay * 2 or 0.25, _LONGEST_DELAY) if quick else 0
        self._started, self._offset = now, _size(self.log)

    def ended(self, code: int, state: RunState) -> None:
        """`code` is as `Popen` gives it. A kill says nothing about the process, so it doesn't count."""
        now, stage = time.monotonic(), _stage(state)
        steady = state.running_attempt and now - self._started > _STEADY_SECONDS
        if code == 0 or steady or stage != self._stage:
            self.crashes = None
        self._stage = stage
        if code == 0 or -code in _FROM_OUTSIDE:
            return
        error = last_error(self.log, self._offset) if code > 0 else signal.strsignal(-code)
        count, since = (self.crashes.count, self.crashes.since) if self.crashes else (0, now)
        self.crashes = Crashes(error or f"exit code {code}", self.log, count + 1, since)


def _stage(state: RunState) -> object:
    last = state.last
    return last and (last.number, last.started, last.ended, last.cleared, last.decided, last.followed)


def _size(log: Path) -> int:
    try:
        return log.stat().st_size
    except OSError:
        return 0


def last_error(log: Path, offset: int = 0) -> str | None:
    """The message of the last traceback after `offset`, or else the last line."""
    try:
        with log.open("rb") as file:
            size = _size(log)
            file.seek(max(offset if offset <= size else 0, size - _LOG_TAIL))
            lines = [line for line in screen_lines(file.read()) if line.strip()]
    except OSError:
        return None
    starts = [index for index, line in enumerate(lines) if line.startswith("Traceback (most recent")]
    messages = [line for line in lines[starts[-1] + 1 :] if not line.startswith(" ")] if starts else []
    return messages[0] if messages else lines[-1] if lines else None
