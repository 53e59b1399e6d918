"""One attempt, from wherever its journal stands until it has ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from loguru import logger

from contrun.errors import NoAnswer
from contrun.machine import Process
from contrun.records import from_data
from contrun.runtime.job import Job, JobStatus, Launch, StartError, StartInterrupted
from contrun.runtime.launcher import Launcher
from contrun.store.outcome import Ending
from contrun.store.upkeep import LogUpkeep
from contrun.supervise.context import Context, LiveAttempt
from contrun.supervise.ending import record_end
from contrun.supervise.monitors import Monitors
from contrun.supervise.seat import Seat
from contrun.supervise.stopping import Stopper
from contrun.units import format_duration

if TYPE_CHECKING:
    from contrun.gpu.probe import Probe

TICK = 0.5
_GPU_RELEASE_SECONDS = 30


class AttemptRunner:
    def __init__(
        self, context: Context, seat: Seat, job: Job, nap: Callable[[float, Process | None], None]
    ) -> None:
        self._context, self._seat, self._job, self._nap = context, seat, job, nap
        self._attempt = job.attempt
        self._launcher = Launcher(context.run.attempt_folder(job.attempt.number))
        self._adopted = job.attempt.started is not None or self._launcher.claimed()
        self._stopper: Stopper | None = None
        self._seconds: float | None = None  # running time, where we saw the end ourselves

    def start(self) -> bool:
        """Start the job unless that is done. False if the attempt was withdrawn, with nothing run."""
        context, job, attempt = self._context, self._job, self._attempt
        if attempt.started or not attempt.on_this_boot():
            return True
        try:
            if not self._launcher.claimed():
                container, warnings = job.create(from_data(Launch, attempt.launch))
                if container != attempt.container:
                    context.record("container", number=attempt.number, container=container)
                for text in warnings:
                    context.warn(f"engine:{text}", f"Docker says: {text}")
                # A start that the last supervisor asked for may be under way, so look again at the claim.
                if (context.requests("stop") or not self._seat.confirm(job)) and not self._launcher.claimed():
                    job.remove()
                    if not self._launcher.claimed():
                        context.record("attempt_withdrawn", number=attempt.number)
                        return False
            root = job.start()
        except StartInterrupted:
            self._end(JobStatus("exited", interrupted="engine"))
            return True
        except StartError as error:
            self._end(JobStatus("exited", start_error=str(error)))
            return True
        started = attempt.created if self._adopted else time.time()
        context.record("started", number=attempt.number, started=started, root=root)
        return True

    def see_through(self) -> None:
        if self._attempt.ended:
            return
        if not self._attempt.started:
            self._end(self._job.status())
            return
        status = self._job.status()
        if status.phase == "running":
            self._seat.hold(self._job)
            if not self._attempt.ending:
                self._context.enter("running")
        probe = None
        if self._attempt.gpus:
            from contrun.gpu.probe import Probe

            probe = Probe(focus=self._attempt.gpus)
        try:
            monitors = Monitors(LiveAttempt(self._context, self._job, probe, self._adopted))
            try:
                status = self._watch(monitors, status)
            finally:
                monitors.close()
            if probe and self._stopper:
                self._await_gpu_memory(probe, self._stopper.pids)
        finally:
            if probe:
                probe.close()
        self._end(status)

    def _watch(self, monitors: Monitors, status: JobStatus) -> JobStatus:
        context, attempt, now = self._context, self._attempt, time.monotonic()
        began = now - max(time.time() - (attempt.started or 0), 0)
        upkeep = LogUpkeep(context, attempt.number, now)
        tick = min(TICK, context.spec.watchdog.patience / 8)
        while status.phase in ("running", "unknown"):
            now = time.monotonic()
            upkeep.tick(now)
            # Neither a silent engine nor a full disk is a reason to stop looking.
            with suppress(NoAnswer, OSError):
                if status.phase == "running":
                    self._seconds = now - began
                    self._steer(monitors, now)
                elif not attempt.ending:
                    context.enter("running", "waiting for the Docker engine to answer")
            root = attempt.root if attempt.root and attempt.root.alive() else None
            # Once the root is gone, the engine takes a moment to notice.
            self._nap(0.03 if attempt.root and not root and status.phase == "running" else tick, root)
            if status.phase == "running":
                self._seconds = time.monotonic() - began
            status = self._job.status()
        upkeep.tick(time.monotonic(), last=True)
        return status

    def _steer(self, monitors: Monitors, now: float) -> None:
        context, attempt = self._context, self._attempt
        stops = context.requests("stop")
        if not attempt.ending:
            ending = Ending("stopped", "stopped on request") if stops else None
            ending = ending or self._out_of_time() or self._seat.tend() or monitors.tick(now)
            if ending and ending.cause == "timeout":
                monitors.save_evidence()
            if ending is None:
                context.enter("running")
                return
            logger.info(f"ending attempt {attempt.number}: {ending.cause}: {ending.reason}")
            context.record("ending", number=attempt.number, ending=ending)
        self._stopper = self._stopper or Stopper(context, self._job, time.monotonic())
        for request in stops:
            self._stopper.shorten(request.data.get("grace", float("inf")))
        self._stopper.advance(time.monotonic())

    def _out_of_time(self) -> Ending | None:
        limit = self._context.spec.resources.time
        earlier = sum(one.seconds for one in self._context.state.attempts)
        if limit is None or earlier + (self._seconds or 0) < limit:
            return None
        return Ending("timeout", f"reached its time limit of {format_duration(limit)}")

    def _await_gpu_memory(self, probe: "Probe", pids: list[int]) -> None:
        """The driver can take a while to free a killed job's memory, and the next attempt needs it."""
        deadline = time.monotonic() + _GPU_RELEASE_SECONDS
        while reading := probe.fresh(3):
            cards = reading.among(self._attempt.gpus)
            left = [one.pid for card in cards for one in card.processes or () if one.pid in pids]
            if not left:
                self._context.warn("gpu_held", None)
                return
            if time.monotonic() > deadline:
                self._context.warn(
                    "gpu_held", f"the driver still holds GPU memory for the ended process {left[0]}"
                )
                return
            self._nap(TICK, None)

    def _end(self, status: JobStatus) -> None:
        attempt, record = self._attempt, self._launcher.exit()
        # Slurm signals a host job itself, which may then end before we have heard of it.
        if not attempt.ending and record and record.signalled and self._seat.heartbeat:
            self._nap(TICK, None)
            if ending := self._seat.tend():
                self._context.record("ending", number=attempt.number, ending=ending)
        record_end(self._context, attempt, status, self._seconds)
