"""Time as a supervisor sees it, so that tests can put their own in its place."""

import time

from contrun.base.machine import Process


class Clock:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, until_gone: Process | None = None) -> None:
        """It may return early, as when `until_gone` ends."""
        time.sleep(max(seconds, 0))
