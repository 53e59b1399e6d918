"""How a started run holds its place on a machine: by leases here, or by a Slurm allocation."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from contrun.machine import Process
from contrun.runtime.job import Job
from contrun.store.outcome import Decision, Ending
from contrun.supervise import spawn
from contrun.supervise.context import Context

if TYPE_CHECKING:
    from contrun.gpu.leases import Lease, Leases


class Seat(Protocol):
    heartbeat: float | None  # see `Launch.heartbeat`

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


class LocalSeat:
    heartbeat: float | None = None

    def __init__(self, context: Context) -> None:
        self._run, self._gpus = context.run, context.state.gpus or ()
        self._tended = time.monotonic()

    @property
    def _leases(self) -> "Leases":
        from contrun.gpu.leases import Leases, default_folder

        return Leases(Path(self._run.record.lock_folder or default_folder()))

    def _lease(self, job: Job | None) -> "Lease":
        from contrun.gpu.leases import Lease

        run, record = self._run, self._run.record
        root, container = (job.attempt.root, job.attempt.container) if job else (None, None)
        holders = [Process.current(), *([root] if root else [])]
        return Lease.of(run.id, record.name, self._gpus, run.spec.gpus, holders, container, record.engine)

    def confirm(self, job: Job | None) -> bool:
        return not self._gpus or self._leases.confirm(self._lease(job))

    def hold(self, job: Job | None) -> None:
        if self._gpus:
            self._leases.hold(self._lease(job))

    def tend(self) -> Ending | None:
        if time.monotonic() - self._tended > 2:
            self._tended = time.monotonic()
            spawn.revive(self._run.home, from_login=False)
        return None

    def must_move(self, decision: Decision) -> bool:
        return decision.action == "requeue"

    def vacate(self) -> None:
        if self._gpus:
            self._leases.release(self._run.id)
        spawn.wake(self._run.home)

    def leave(self) -> None:
        self.vacate()
