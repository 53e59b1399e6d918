"""Leases on cards that hold across users and across the death of any contrun process.

There is no mutex, as a suspended holder would wedge it. Whoever wants a card publishes a lease, looks
again, and withdraws on a conflict: of two that race, at least one sees the other.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from contrun.base.deadline import Background
from contrun.base.machine import Process
from contrun.errors import NoAnswer
from contrun.gpu import liveness
from contrun.gpu.board import Board, Notice
from contrun.gpu.board import default_folder as default_folder
from contrun.gpu.quarantine import Quarantines
from contrun.spec.model import Gpus

START_SECONDS = 60.0
"""How long a start that a dead supervisor asked for may take to show in the engine or the process list."""

_MAX_QUESTIONS = 32


@dataclass(frozen=True)
class Lease:
    run: str
    name: str
    gpus: tuple[str, ...]
    processes: tuple[Process, ...] = ()
    stage: str = "granted"  # then `starting`, then `running`
    memory: int | None = None  # declared, on each card
    share: bool = False
    container: str | None = None
    engine: str | None = None

    @classmethod
    def of(
        cls,
        run: str,
        name: str,
        gpus: Sequence[str],
        request: Gpus,
        processes: Sequence[Process] = (),
        container: str | None = None,
        engine: str | None = None,
    ) -> "Lease":
        share = request.share and request.memory is not None
        return cls(
            run, name, tuple(gpus), tuple(processes), "granted", request.memory, share, container, engine
        )

    def keepers(self) -> Sequence[Process]:
        """The processes that keep it in force. The first is contrun's own; any others are the job's.

        A suspended contrun process doesn't, as it must confirm the lease before it starts anything,
        unless it has just done so or nothing else stands for the job.
        """
        job_is_known = len(self.processes) > 1 or self.container is not None
        dispensable = self.stage == "granted" or (self.stage == "running" and job_is_known)
        if dispensable and self.processes and liveness.suspended(self.processes[0]):
            return self.processes[1:]
        return self.processes

    def fits_beside(self, others: Sequence["Lease"], room: Mapping[str, int]) -> bool:
        """Whether no card is taken twice, or shared beyond its `room` where that is given."""
        for uuid in self.gpus:
            tenants = [self, *(other for other in others if uuid in other.gpus)]
            declared = sum(one.memory or 0 for one in tenants)
            packed = all(one.share for one in tenants) and declared <= room.get(uuid, declared)
            if len(tenants) > 1 and not packed:
                return False
        return True


class Leases:
    def __init__(self, folder: Path) -> None:
        self.board = Board(folder)
        self._questions: dict[tuple[str, float], Background[liveness.ContainerPhase]] = {}
        self._void: set[tuple[str, float]] = set()

    def live(self, among: Collection[str] | None = None) -> list[Notice[Lease]]:
        """Every user's leases, but for those whose boot, processes and container are provably gone."""
        notices = self.board.read(Lease)
        posted = {(notice.name, notice.posted) for notice in notices}
        self._void &= posted
        self._questions = {key: one for key, one in self._questions.items() if key in posted or not one.done}
        notices = [one for one in notices if among is None or any(uuid in among for uuid in one.body.gpus)]
        deadline = time.monotonic() + 1
        return [notice for notice in notices if self._holds(notice, deadline)]

    def claim(self, lease: Lease, room: Mapping[str, int], seconds: float = 0) -> bool:
        """Publish a lease, and withdraw it if it still conflicts with another after `seconds`."""
        self._publish(lease)
        deadline = time.monotonic() + seconds
        while True:
            others = [
                one.body for one in self.live(lease.gpus) if not (one.mine and one.body.run == lease.run)
            ]
            if lease.fits_beside(others, room):
                return True
            if time.monotonic() >= deadline:
                self.release(lease.run)
                return False
            time.sleep(0.05)

    def confirm(self, lease: Lease) -> bool:
        """Take the cards for an attempt that is about to start. On False they are not ours, or not fit."""
        with suppress(OSError):
            sick = {uuid for one in Quarantines(self.board.folder).active() for uuid in one.body.covers}
            # A dispatcher that lost the race for this card withdraws within a moment, so wait for that.
            if sick.isdisjoint(lease.gpus) and self.claim(replace(lease, stage="starting"), {}, seconds=1):
                return True
        self.release(lease.run)
        return False

    def hold(self, lease: Lease) -> None:
        """Publish the lease of a job that runs. It never fails: the job matters more than its lease."""
        with suppress(OSError):
            self._publish(replace(lease, stage="running"))

    def release(self, run_id: str) -> None:
        with suppress(OSError):
            for notice in self.mine(run_id):
                self.board.remove(notice.name)

    def mine(self, run_id: str) -> list[Notice[Lease]]:
        return [notice for notice in self.board.read(Lease) if notice.mine and notice.body.run == run_id]

    def sweep(self, active: Collection[str]) -> None:
        """Remove our user's void leases, and those that this process granted to runs no longer `active`.

        An active run's lease is left even when void, as its supervisor may be replacing it just now.
        """
        me, deadline = (Process.current(),), time.monotonic() + 1
        for notice in self.board.read(Lease):
            if notice.mine and notice.body.run not in active:
                unused = notice.body.stage == "granted" and notice.body.processes == me
                if unused or not self._holds(notice, deadline):
                    self.board.remove(notice.name)
        self.board.tidy()

    def _publish(self, lease: Lease) -> None:
        names = [notice.name for notice in self.mine(lease.run)]
        self.board.post(lease, replace=names.pop() if names else None)
        for name in names:
            self.board.remove(name)

    def _holds(self, notice: Notice[Lease], deadline: float) -> bool:
        key = (notice.name, notice.posted)
        if not notice.this_boot or key in self._void:
            return False
        if any(map(liveness.process_exists, notice.body.keepers())) or self._outlived(notice, deadline):
            return True
        # The holder may have handed the lease on, and died, after we read it.
        if (self.board.get(Lease, notice.name) or notice).posted != notice.posted:
            return True
        self._void.add(key)
        return False

    def _outlived(self, notice: Notice[Lease], deadline: float) -> bool:
        """Whether the job may live although every process that the lease names is dead."""
        lease, key = notice.body, (notice.name, notice.posted)
        starting = lease.stage == "starting"
        recent = starting and 0 <= time.monotonic() - notice.posted < START_SECONDS
        container = lease.container
        if container is None:
            if recent or not starting:
                return recent
            return time.monotonic() > deadline or liveness.named_by_a_process(f"/{lease.run}/", notice.uid)
        if key not in self._questions:
            if len(self._questions) >= _MAX_QUESTIONS:
                return True
            self._questions[key] = Background(
                "the engine", lambda: liveness.container_phase(container, lease.engine)
            )
            seconds = max(deadline - time.monotonic(), 0)
        else:
            seconds = 0
        try:
            phase = self._questions[key].result(seconds)
        except NoAnswer:
            return True
        del self._questions[key]
        # A late `created` is old news: the container may have started since.
        return phase == "live" or (phase == "created" and (recent or not seconds))
