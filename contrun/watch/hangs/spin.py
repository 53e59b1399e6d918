"""Following GPUs that spin in a collective, perhaps beside the idle card of a rank that never came."""

from collections.abc import Collection, Sequence

from contrun.watch.evidence import GpuState
from contrun.watch.metrics.activity import GPU_FLOOR
from contrun.watch.metrics.gpus import FLAT_POWER


class Spin:
    def __init__(self) -> None:
        self.since: float | None = None
        self._power: dict[str, tuple[float, float]] = {}  # each spinning card's lowest and highest
        self._ranks: set[int] = set()  # the processes that spin, where NVML tells
        self._partial = False

    def measured(self, gpus: Sequence[GpuState], busy: Collection[int], clock: float) -> None:
        """`gpus`: all the job's cards if some spin and the rest are idle, else none. `busy`: on a CPU."""
        spinning = [gpu for gpu in gpus if (gpu.use or 0) > GPU_FLOOR]
        idle = [gpu for gpu in gpus if gpu not in spinning]
        self._partial, self._ranks = bool(idle), _users(spinning) - _users(idle)
        # While one rank evaluates or saves on its CPU, the others spin at a barrier, and all is well.
        only_spinners = self._ranks.issuperset(busy) if self._ranks else len(busy) in (0, len(spinning))
        if not spinning or (idle and not only_spinners):
            self.since, self._power = None, {}
            return
        shares = {gpu.uuid: (gpu.power or 0) / (gpu.power_limit or 1) for gpu in spinning}
        if shares.keys() == self._power.keys():
            self._power = {
                uuid: (min(low, shares[uuid]), max(high, shares[uuid]))
                for uuid, (low, high) in self._power.items()
            }
            if all(high - low <= FLAT_POWER for low, high in self._power.values()):
                return
        self.since, self._power = clock, {uuid: (share, share) for uuid, share in shares.items()}

    def awaits(self, pids: Collection[int]) -> bool:
        """Whether the rank that hasn't come may be one of these."""
        return self._partial and not self._ranks.issuperset(pids)


def _users(gpus: Sequence[GpuState]) -> set[int]:
    return {owner.pid for gpu in gpus for owner in gpu.owners if owner.ours}
