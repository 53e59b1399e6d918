"""What a supervisor hands to the parts that watch its run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from contrun.runtime.job import Job
from contrun.store import requests
from contrun.store.outcome import Ending
from contrun.store.run import Run
from contrun.store.writer import Writer

if TYPE_CHECKING:
    from contrun.gpu.probe import Probe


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


@dataclass(frozen=True)
class LiveAttempt:
    """An attempt whose job has started. `job.attempt` is its entry in `context.state`."""

    context: Context
    job: Job
    probe: "Probe | None"  # None for a run without GPUs
    adopted: bool  # an earlier supervisor started it, and it may have gone unobserved since

    @property
    def number(self) -> int:
        return self.job.attempt.number

    @property
    def gpus(self) -> tuple[str, ...]:
        return self.job.attempt.gpus


class Monitor(Protocol):
    """Looks after one side of a live attempt. An exception is logged and never ends the job."""

    def tick(self, now: float) -> Ending | None:
        """Called about twice a second with the monotonic time, until some monitor returns an Ending.

        It should return at once; slow work belongs on a `deadline.Background`.
        """

    def close(self) -> None:
        """Called once, after the job has ended and before it is diagnosed."""
