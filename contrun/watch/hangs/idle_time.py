"""How long a job has been idle in each way. Measures and looks go in, IdleTimes come out. No I/O."""

from collections.abc import Sequence

from contrun.watch.culprit.blame import Place, fixed, places, spot
from contrun.watch.evidence import GpuState, JobProcess
from contrun.watch.hangs.classify import WaitClass, classify
from contrun.watch.hangs.pipe_flow import data_moved, side_thread_moved
from contrun.watch.hangs.sleeps import Sleeps
from contrun.watch.hangs.spin import Spin
from contrun.watch.hangs.verdict import Grounds, IdleTimes, Pace
from contrun.watch.metrics import activity
from contrun.watch.metrics.activity import Floor
from contrun.watch.metrics.gpus import gpu_work
from contrun.watch.metrics.meter import Use

_NEVER = float("-inf")
_KEEPS_PRINTING = 3  # times


class IdleClock:
    """Times are on its own clock, which runs only while the job is watched and not paused.

    `declared`: the spec says which output is progress, so other output is no sign of life.
    """

    def __init__(
        self,
        pace: Pace,
        patience: float,
        *,
        ports: bool = False,
        shared: bool = False,
        declared: bool = False,
    ) -> None:
        self.pace, self.clock = pace, 0.0
        self._patience, self._ports, self._shared, self._declared = patience, ports, shared, declared
        self._floors = [
            Floor.of(rate, patience)
            for rate in (
                activity.CPU_FLOOR,
                activity.DISK_FLOOR,
                activity.TRANSFER_FLOOR,
                activity.NETWORK_FLOOR,
                activity.NETWORK_FLOOR,
            )
        ]
        self.progress_at = 0.0
        self.advanced_at = 0.0  # progress that is more than chatter beside a step that stands still
        self._worked_at = 0.0  # clear work, which ends every idle spell
        self._stirred_at = 0.0  # or a faint sign of it, which telemetry could also give
        self._io_at = 0.0
        self._printed_at, self._prints = _NEVER, 0
        self._touched_at = 0.0
        self._gpu_unsure_at = 0.0
        self._world_at = 0.0  # when it last waited on, or talked to, something outside
        self._spin = Spin()
        self._use = Use()
        self._woke_at: dict[int, float] = {}
        self._side_woke_at = 0.0
        self._pending = IdleTimes()
        self._forget_looks()

    def _forget_looks(self) -> None:
        self.processes: Sequence[JobProcess] = ()
        self._waits = WaitClass()
        self._elsewhere = False
        self._sleeps = Sleeps(self._patience, self.progress_at)
        self._places: set[Place] = set()
        self._fixed: tuple[float, Sequence[JobProcess]] | None = None

    @property
    def still(self) -> float:
        """How long the job has been worth a close look."""
        since = self._worked_at if self._spin.since is None else min(self._worked_at, self._spin.since)
        return self.clock - max(self.progress_at, since)

    def times(self) -> IdleTimes:
        def since(*times: float) -> float:
            return self.clock - max((self.progress_at, *times))

        blocked = collective = 0.0
        alive = (self._touched_at, _NEVER if self._declared else self._printed_at)
        waiting = since(self._worked_at, self._stirred_at, *alive)
        if self._waits.blocked:
            mains = (self._woke_at.get(pid, self.clock) for pid in self._waits.blocked)
            blocked = since(self._worked_at, self._side_woke_at, *mains)
        # Work on a card may be the job's own. It counts in full, but for a blocked job only buys time.
        calm = since(self._gpu_unsure_at)
        waiting, blocked = min(waiting, max(calm, blocked)), min(blocked, calm)
        stalled = min(waiting, since(self._world_at)) if self._waits.stalled else 0
        if self._spin.since is not None and self._fixed:
            collective = since(self._spin.since, self._fixed[0], self._io_at, *alive)
            if self._spin.awaits(self._waits.on_the_world):
                waiting, collective = collective, 0
        quiet, standstill = since(self._touched_at), self.clock - self.advanced_at
        return IdleTimes(quiet, waiting, blocked, collective, stalled, standstill)

    def grounds(self, paced: bool, unsaved: float) -> Grounds:
        return Grounds(
            paced=paced,
            ports=self._ports,
            elsewhere=self._elsewhere,
            printing=self._prints >= _KEEPS_PRINTING
            and self._printed_at > (self.advanced_at + self.clock) / 2,
            unsaved=unsaved,
            place=spot(self.processes),
            sleeps=self._sleeps.at(self.clock),
        )

    def advance(self, seconds: float) -> None:
        now = self.times()
        self._pending = IdleTimes(*map(max, vars(self._pending).values(), vars(now).values()))
        self.clock += seconds

    def progressed(self, ago: float = 0) -> None:
        """Only progress proves that the job came out of a spell, so only here is the pace learned."""
        at = max(self.clock - ago, self.progress_at)
        self._learn(("waiting", "blocked", "collective"), at - self.progress_at)
        self.progress_at, self._pending = at, IdleTimes()
        self._forget_looks()
        for floor in self._floors:
            floor.drain()

    def advanced(self, ago: float = 0, *, sure: bool = True) -> None:
        """Output that may be a side thread's chatter counts only if a main thread has run since."""
        if sure or max((self._worked_at, *self._woke_at.values())) > self.advanced_at:
            at = max(self.clock - ago, self.advanced_at)
            self.pace.quiet, self.advanced_at = max(self.pace.quiet, at - self.advanced_at), at
            self._prints = 0

    def touched(self, ago: float) -> None:
        """A file changed as a heartbeat would change it. That is progress, unless the job is blocked."""
        at = max(self.clock - ago, self._touched_at)
        self._learn(("waiting",), at - max(self.progress_at, self._touched_at))
        self._touched_at = at

    def _learn(self, kinds: Sequence[str], at_most: float) -> None:
        for kind in kinds:
            lasted = min(getattr(self._pending, kind), at_most)
            setattr(self.pace, kind, max(getattr(self.pace, kind), lasted))

    def stirred(self) -> None:
        self._stirred_at = self._io_at = self.clock

    def measured(self, use: Use, seconds: float, printed: int, gpus: Sequence[GpuState]) -> None:
        """`printed`: the bytes of output in these seconds, which are not work."""
        disk = max(use.read + use.written - printed, use.disk_read + use.disk_written)
        outside = use.network - use.loopback
        inside = use.loopback - activity.CHATTER * len(use.states) * seconds
        amounts = (use.cpu, disk, use.network, outside, inside)
        cpu, disk_io, transfer, *traffic = (
            floor.exceeded(amount, seconds) for floor, amount in zip(self._floors, amounts, strict=True)
        )
        before, self._use = self._use, use
        woke = {pid for pid, count in use.wakes.items() if before.wakes.get(pid) != count}
        self._woke_at = {pid: self.clock if pid in woke else self._woke_at[pid] for pid in use.wakes}
        # On an overloaded machine a busy job gets no CPU time, but it stays runnable and never sleeps.
        starved = {
            pid
            for pid, state in use.states.items()
            if state == before.states.get(pid) == "R" and pid not in woke
        }
        slow_disk = any(use.states[pid] == "D" for pid in woke)
        work = gpu_work(gpus, self._shared)
        if work == "unsure":
            self._gpu_unsure_at = self.clock
        if printed:
            self._printed_at, self._prints = self.clock, self._prints + 1
        if outside > activity.REQUEST_BYTES and self._waits.sleepers:
            self._world_at = self.clock  # a thread that looks asleep polls a service
        busy = {pid for pid, spent in use.cpu_by_process.items() if spent > activity.BUSY_PROCESS * seconds}
        self._spin.measured(gpus if work == "spinning" else (), busy | starved, self.clock)
        if disk_io or any(traffic) or slow_disk:
            self.stirred()
        # Processes that can't be seen may be doing anything.
        if cpu or disk_io or transfer or starved or work in ("busy", "spinning") or not use.states:
            self._worked_at = self.clock

    def looked(self, processes: Sequence[JobProcess]) -> None:
        before, earlier = self._waits, self.processes
        self._waits, self.processes = classify(processes, self._ports), processes
        self._elsewhere |= self._waits.elsewhere
        self._sleeps.looked((*self._waits.sleepers, *self._waits.timing_out), self.clock)
        if not self._waits.stalled and not self._waits.midway:
            self._world_at = self.clock
        if before.running & self._waits.running:  # it hasn't slept between the two looks
            self._worked_at = self.clock
        if side_thread_moved(processes, earlier):
            self._side_woke_at = self.clock
        if data_moved(processes, earlier, printing=self._printed_at > self.progress_at):
            self.stirred()
        # A polling loop comes back to the same few lines. A script that sleeps at a new one has moved on.
        asleep = set(places([process for process in processes if process.state == "S"]).values())
        if self._places and not asleep <= self._places:
            self._stirred_at = self.clock
        self._places |= asleep
        if not places(processes) or any(process.no_stacks for process in processes):
            self._fixed = None
        elif self._fixed is None or not fixed(processes, self._fixed[1]):
            self._fixed = (self.clock, processes)
