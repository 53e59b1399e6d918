"""How long a job has been still in each way. Measures and looks go in, Spells come out. No I/O."""

from collections.abc import Sequence

from contrun.watch import activity
from contrun.watch.activity import Floor
from contrun.watch.evidence import GpuState, JobProcess
from contrun.watch.gpus import FLAT_POWER, gpu_work
from contrun.watch.meter import Use
from contrun.watch.stance import Stance, fixed, places, receives_slowly, side_thread_moved, stance
from contrun.watch.verdict import Pace, Spells


class Stillness:
    """Times are on its own clock, which runs only while the job is watched and not paused."""

    def __init__(self, pace: Pace, patience: float, *, ports: bool = False, shared: bool = False) -> None:
        self.pace, self.clock = pace, 0.0
        self._patience, self._ports, self._shared = patience, ports, shared
        self._floors = [
            Floor.of(rate, patience)
            for rate in (
                activity.CPU_FLOOR,
                activity.DISK_FLOOR,
                activity.TRANSFER_FLOOR,
                activity.NETWORK_FLOOR,
            )
        ]
        self.progress_at = 0.0
        self._worked_at = 0.0  # clear work, which ends every idle spell
        self._stirred_at = 0.0  # or a faint sign of it, which telemetry could also give
        self._io_at = 0.0
        self._touched_at = 0.0
        self._gpu_unsure_at = 0.0
        self._spinning: tuple[float, list[float], list[float]] | None = None  # since; lowest, highest power
        self._use = Use()
        self._woke_at: dict[int, float] = {}
        self._side_woke_at = 0.0
        self._pending = Spells()
        self._forget_looks()

    def _forget_looks(self) -> None:
        self.processes: Sequence[JobProcess] = ()
        self._first_look: Sequence[JobProcess] = ()
        self._stance = Stance()
        self._places: set[tuple[tuple[str, int], ...]] = set()
        self._fixed: tuple[float, Sequence[JobProcess]] | None = None

    @property
    def still(self) -> float:
        """How long the job has been worth a close look."""
        since = min(self._worked_at, self._spinning[0]) if self._spinning else self._worked_at
        return self.clock - max(self.progress_at, since)

    def spells(self) -> Spells:
        def since(*times: float) -> float:
            return self.clock - max((self.progress_at, *times))

        blocked = collective = 0.0
        waiting = since(self._worked_at, self._stirred_at, self._touched_at)
        if self._stance.blocked:
            mains = (self._woke_at.get(pid, self.clock) for pid in self._stance.blocked)
            blocked = since(self._worked_at, self._side_woke_at, *mains)
        # Work on a card may be the job's own. It counts in full, but for a blocked job only buys time.
        calm = since(self._gpu_unsure_at)
        waiting, blocked = min(waiting, max(calm, blocked)), min(blocked, calm)
        if self._spinning and self._fixed:
            collective = since(self._spinning[0], self._fixed[0], self._io_at, self._touched_at)
        return Spells(since(self._touched_at), waiting, blocked, collective)

    def advance(self, seconds: float) -> None:
        now = self.spells()
        self._pending = Spells(*map(max, vars(self._pending).values(), vars(now).values()))
        self.clock += seconds

    def progressed(self, ago: float = 0) -> None:
        """Only progress proves that the job came out of a spell, so only here is the pace learned."""
        at = max(self.clock - ago, self.progress_at)
        self._learn(("quiet", "waiting", "blocked", "collective"), at - self.progress_at)
        self.progress_at, self._pending = at, Spells()
        self._forget_looks()
        for floor in self._floors:
            floor.drain()

    def touched(self, ago: float) -> None:
        """A file changed as a heartbeat would change it. That is progress, unless the job is blocked."""
        at = max(self.clock - ago, self._touched_at)
        self._learn(("quiet", "waiting"), at - max(self.progress_at, self._touched_at))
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
        amounts = (use.cpu, disk, use.network, use.network)
        cpu, disk_io, transfer, traffic = (
            floor.exceeded(amount, seconds) for floor, amount in zip(self._floors, amounts, strict=True)
        )
        before, self._use = self._use, use
        woke = {pid for pid, count in use.wakes.items() if before.wakes.get(pid) != count}
        self._woke_at = {pid: self.clock if pid in woke else self._woke_at[pid] for pid in use.wakes}
        # On an overloaded machine a busy job gets no CPU time, but it stays runnable and never sleeps.
        starved = any(
            state == before.states.get(pid) == "R" and pid not in woke for pid, state in use.states.items()
        )
        slow_disk = any(use.states[pid] == "D" for pid in woke)
        work = gpu_work(gpus, self._shared)
        if work == "unsure":
            self._gpu_unsure_at = self.clock
        self._follow_spin(gpus if work == "spinning" else ())
        if disk_io or traffic or slow_disk:
            self.stirred()
        # Processes that can't be seen may be doing anything.
        if cpu or disk_io or transfer or starved or work in ("busy", "spinning") or not use.states:
            self._worked_at = self.clock

    def _follow_spin(self, gpus: Sequence[GpuState]) -> None:
        shares = [(gpu.power or 0) / (gpu.power_limit or 1) for gpu in gpus]
        if self._spinning and len(shares) == len(self._spinning[1]):
            since, lows, highs = self._spinning
            lows, highs = list(map(min, lows, shares)), list(map(max, highs, shares))
            if all(high - low <= FLAT_POWER for low, high in zip(lows, highs, strict=True)):
                self._spinning = (since, lows, highs)
                return
        self._spinning = (self.clock, shares, shares) if shares else None

    def looked(self, processes: Sequence[JobProcess]) -> None:
        before, earlier = self._stance, self.processes
        self._stance, self.processes = stance(processes, self._first_look, self._ports), processes
        if before.running & self._stance.running:
            self._worked_at = self.clock
        if side_thread_moved(processes, earlier, self._ports):
            self._side_woke_at = self.clock
        if receives_slowly(processes, earlier):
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
        self._first_look = self._first_look or processes
