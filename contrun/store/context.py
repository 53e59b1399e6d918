"""A run as its supervisor holds it, and hands it to the hooks."""

from typing import Any

from contrun.store import requests
from contrun.store.run import Run
from contrun.store.writer import Writer


class Context(Writer):
    """The run's writer (`run`, `state`, `record`, `warn`), with its spec and live figures."""

    def __init__(
        self, run: Run, seconds: float = 0, new_segment: bool = False, lock: str | None = None
    ) -> None:
        super().__init__(run, seconds, new_segment, lock)
        self.spec = run.spec
        # Published for `ps`, `why` and `top` when it changes, and never journalled. Keys: step, total,
        # loss, eta (seconds left), last_progress (a time), doing (a phrase).
        self.live: dict[str, Any] = run.live()

    def requests(self, kind: str) -> list[requests.Request]:
        return requests.pending(self.run, kind)
