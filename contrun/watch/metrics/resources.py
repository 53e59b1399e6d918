"""Memory, shm and disk of one attempt: what to remember of them, and when to warn. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

from contrun.base.units import format_duration, format_size
from contrun.watch.evidence import Disk, GpuState
from contrun.watch.metrics.growth import Growth
from contrun.watch.metrics.meter import Use
from contrun.watch.observed import Observed

_NEARLY_FULL = 0.9
_LOW_DISK_SHARE, _LOW_DISK, _LOW_INODES = 0.03, 5 << 30, 1000
_WARN_AHEAD = 2 * 86400


class Resources:
    def __init__(self, observed: Observed, limited: bool) -> None:
        """`limited`: the spec sets a memory limit; otherwise the limit is the machine's."""
        self._observed, self._limited = observed, limited
        self._memory = Growth()
        self._disks: dict[str, Growth] = defaultdict(Growth)
        self._disk_warning: str | None = None
        self._counted_kills = 0

    def measured(self, use: Use, clock: float, now: float) -> None:
        seen = self._observed
        self.count_oom_kills(use.oom_kills, now)
        if use.memory:
            seen.memory, seen.memory_limit = use.memory.used, use.memory.limit
            seen.peak_memory = max(seen.peak_memory or 0, seen.memory)
            self._memory.add(clock, seen.memory)
            trend = self._memory.trend(seen.memory_limit) if seen.memory_limit else None
            # The drop that a kill brings must not erase the growth that explains it.
            if trend or not seen.oom_kills:
                seen.memory_growth = trend[0] if trend else None
            seen.memory_time_left = trend[1] if trend else None
        if use.shm:
            seen.shm, seen.shm_limit = use.shm.used, use.shm.limit
            seen.peak_shm = max(seen.peak_shm or 0, seen.shm)

    def count_oom_kills(self, new: int, now: float) -> None:
        # A supervisor that takes over is told again of the kills that the last one counted.
        self._counted_kills += new
        if self._counted_kills > self._observed.oom_kills:
            self._observed.oom_kills, self._observed.last_oom_kill = self._counted_kills, now

    def gpus_read(self, states: Sequence[GpuState]) -> None:
        seen = self._observed
        for state in (one for one in states if one.granted and not one.error):
            own = sum(one.memory or 0 for one in state.owners if one.ours)
            others = [one for one in state.owners if not one.ours]
            seen.gpu_memory[state.uuid] = max(seen.gpu_memory.get(state.uuid, 0), own)
            seen.neighbour_memory[state.uuid] = sum(one.memory or 0 for one in others)
            seen.neighbours[state.uuid] = [
                f"pid {one.pid}" + (f" ({one.name}, {one.user})" if one.name else "") for one in others
            ]

    def disks_read(self, disks: Sequence[Disk], clock: float) -> None:
        self._disk_warning = None
        for disk in sorted(disks, key=lambda one: -one.free):
            self._observed.disk_free, self._observed.disk_path = disk.free, disk.path
            self._disks[disk.path].add(clock, disk.total - disk.free)
            trend = self._disks[disk.path].trend(disk.total)
            start = f"the disk that holds {disk.path} is running out"
            if trend and trend[1] < _WARN_AHEAD:
                self._disk_warning = f"{start}: {_size(disk.free)} left, full in about {_time(trend[1])}"
            elif disk.free < min(disk.total * _LOW_DISK_SHARE, _LOW_DISK):
                self._disk_warning = f"{start}: {_size(disk.free)} left"
            elif disk.free_inodes is not None and disk.free_inodes < _LOW_INODES:
                self._disk_warning = f"{start} of inodes; remove small files"

    def warnings(self) -> dict[str, str]:
        seen, found = self._observed, {}
        if self._disk_warning:
            found["disk"] = self._disk_warning
        if seen.memory and seen.memory_limit:
            limit = f"its {format_size(seen.memory_limit)} limit" if self._limited else "all the free memory"
            if (
                seen.memory_growth
                and seen.memory_time_left is not None
                and seen.memory_time_left < _WARN_AHEAD
            ):
                found["memory"] = (
                    f"memory is growing by about {_size(seen.memory_growth * 60)} a minute, "
                    f"and will reach {limit} in about {_time(seen.memory_time_left)}"
                )
            elif seen.memory > _NEARLY_FULL * seen.memory_limit:
                found["memory"] = f"memory is above {_NEARLY_FULL:.0%} of {limit}"
        if seen.shm and seen.shm_limit and seen.shm > _NEARLY_FULL * seen.shm_limit:
            found["shm"] = f"/dev/shm is nearly full ({format_size(seen.shm_limit)}); raise resources.shm"
        if seen.oom_kills:
            found["oom"] = "the kernel has killed a process of the job for lack of memory"
        return found


def _rough(number: float) -> float:
    """One significant figure: every change to a warning's text is a line in the journal."""
    return float(f"{number:.0e}")


def _size(size: float) -> str:
    unit = 1 << (max(int(size), 1).bit_length() - 1) // 10 * 10
    return format_size(_rough(size / unit) * unit)


def _time(seconds: float) -> str:
    unit = next((unit for unit in (86400, 3600, 60) if seconds >= unit), 1)
    return format_duration(max(_rough(seconds / unit), 1) * unit)
