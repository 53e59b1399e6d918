"""How a started run holds its place on a machine: by leases here, or through a cluster's scheduler."""

from typing import Protocol

from contrun.runtime.job import Job
from contrun.store.outcome import Decision, Ending


class Allocation(Protocol):
    heartbeat: float | None  # see `Launch.heartbeat`
    variables: tuple[str, ...]  # see `Launch.inherit`

    def confirm(self, job: Job | None) -> bool:
        """Whether the GPUs are still ours, just before a start."""

    def hold(self, job: Job | None) -> None:
        """Name the job's processes as holders, so that the place outlasts this supervisor."""

    def tend(self) -> Ending | None:
        """Called often. An Ending says that the place is about to be lost."""

    def must_move(self, decision: Decision) -> bool:
        """Whether the next attempt needs a new place."""

    def vacate(self) -> None:
        """No attempt will follow, so others may have the place while this run is tidied up."""

    def leave(self) -> None:
        """Give the place up, once the run has ended or is queued again."""
