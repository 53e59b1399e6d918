"""What a hung asyncio job printed when it was interrupted: its stuck await, and any task that had died."""

from collections.abc import Sequence

from contrun.diagnose.tracebacks import read_exceptions
from contrun.watch.evidence import Frame


def stuck_await(lines: Sequence[str]) -> Frame | None:
    """Cancelling the main task raises at the innermost await."""
    cancelled = (one for one in read_exceptions(lines)[0] if one.headline.endswith("CancelledError"))
    return next((frame for one in cancelled for frame in reversed(one.frames) if frame.own), None)


def dead_task(lines: Sequence[str]) -> list[str]:
    """The report on the first task that failed with nobody awaiting it. It comes as the task is freed."""
    for one in read_exceptions(lines)[0]:
        first = one.chain()[-1]
        if first.in_task and not one.headline.endswith(("CancelledError", "KeyboardInterrupt")):
            return list(lines[first.start : one.end + 1])
    return []
