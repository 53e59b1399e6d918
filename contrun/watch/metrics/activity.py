"""Whether a job does any work, from its use of CPU, disk and network."""

from dataclasses import dataclass

# Per second, over all the job's processes. An idle CUDA context, a heartbeat or a poll stays under these.
CPU_FLOOR = 0.05  # cores
DISK_FLOOR = 64 << 10
NETWORK_FLOOR = 2 << 10
GPU_FLOOR = 5  # percent

# Where every thread that could use the network is known to be telemetry, only a real transfer counts.
TRANSFER_FLOOR = 64 << 10

CHATTER = 1 << 10  # bytes a second that each process may send to the job's others, as torchrun's ranks do
REQUEST_BYTES = 200  # more than the stray packets of an idle interface
BUSY_PROCESS = 0.25  # cores


@dataclass
class Floor:
    """A leaky bucket. It passes work in bursts with pauses between, and lets one small burst go unnoticed."""

    rate: float
    burst: float
    _level: float = 0

    @classmethod
    def of(cls, rate: float, patience: float) -> "Floor":
        return cls(rate, rate * max(patience / 4, 1))

    def exceeded(self, used: float, seconds: float) -> bool:
        level = max(self._level + used - self.rate * seconds, 0)
        self._level = min(level, self.burst)
        return level > self.burst

    def drain(self) -> None:
        self._level = 0
