"""What every background process needs: a log, and a sleep that requests can cut short."""

import os
import select
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from contrun.base.clock import Clock
from contrun.base.machine import Process
from contrun.base.upgrade import hand_over_if_upgraded
from contrun.store.requests import WAKE

_UPGRADE_SECONDS = 5.0


def start_logging() -> None:
    """Log to stderr, without the variables' values that loguru adds to tracebacks: they may be secrets."""
    from loguru import logger

    logger.remove()
    line = "{time:YYYY-MM-DDTHH:mm:ss.SSS!UTC}Z {level} {message}"
    logger.add(sys.stderr, format=line, level="INFO", colorize=False, backtrace=False, diagnose=False)


def adopt_environment(environment: Mapping[str, str]) -> None:
    """Use the submitter's PATH and credentials, not those of whoever started the dispatcher."""
    if environment:
        os.environ.clear()
        os.environ.update(environment)


class Sleeper(Clock):
    def __init__(self, *signals: signal.Signals, hands_over: bool = True) -> None:
        self._upgrade_due = time.monotonic() + _UPGRADE_SECONDS if hands_over else float("inf")
        self._reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for number in (WAKE, *signals):
            signal.signal(number, lambda *_: None)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)

    def sleep(self, seconds: float, until_gone: Process | None = None) -> None:
        """Return early on a signal, or when `until_gone` ends. After an upgrade it doesn't return."""
        if time.monotonic() > self._upgrade_due:
            self._upgrade_due = time.monotonic() + _UPGRADE_SECONDS
            hand_over_if_upgraded()
        watched = [self._reader]
        if until_gone:
            with suppress(OSError, AttributeError):  # pidfds came with Linux 5.3
                watched.append(os.pidfd_open(until_gone.pid))
        try:
            select.select(watched, [], [], max(seconds, 0))
        finally:
            for descriptor in watched[1:]:
                os.close(descriptor)
        with suppress(BlockingIOError):
            os.read(self._reader, 4096)
