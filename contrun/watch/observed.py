"""What was seen of one attempt. It is kept on disk, so it outlives the supervisor that saw it."""

from dataclasses import dataclass, field

from contrun.base.records import from_data
from contrun.store.durable import read_json
from contrun.store.run import Run

FILE = "observed.json"


@dataclass
class Observed:
    """Times are seconds since the epoch, sizes are bytes, and None is unknown."""

    # From the job's output. Steps are read from the job's own counter, which may restart with each
    # epoch, so compare (epoch, step) pairs to tell which attempt got further.
    first_step: int | None = None
    step: int | None = None
    total: int | None = None
    first_epoch: int | None = None
    epoch: int | None = None
    epochs: int | None = None
    loss: float | None = None  # the last finite training loss
    finite_at: float | None = None  # no later than the last finite loss was printed
    nan_since: float | None = None  # when the present streak of NaN losses was first seen
    nan_step: int | None = None
    nan_count: int = 0  # losses in that streak
    nan_sustained: bool = False  # the streak is too long to be a passing overflow
    several_trainings: bool = False  # a search or a loop of trials, in which NaN is never sustained
    last_progress: float | None = None
    last_advance: float | None = None  # the same, without what it printed or wrote while its step stood still

    # From the kernel.
    oom_kills: int = 0
    last_oom_kill: float | None = None
    memory: int | None = None  # without file cache that the kernel can drop
    peak_memory: int | None = None
    memory_limit: int | None = None  # the job's own, or else what the machine could give it
    memory_growth: float | None = None  # bytes a second, while growth is steady
    memory_time_left: float | None = None  # seconds to the limit at that rate
    shm: int | None = None
    peak_shm: int | None = None
    shm_limit: int | None = None
    disk_free: int | None = None  # on the fullest file system that the job writes to
    disk_path: str | None = None

    # From NVML, by the UUID of each granted card, at the last reading.
    gpu_memory: dict[str, int] = field(default_factory=dict)  # the job's own peak
    neighbour_memory: dict[str, int] = field(default_factory=dict)  # held by other processes
    neighbours: dict[str, list[str]] = field(default_factory=dict)  # such as "pid 4242 (python, alice)"

    # Where the reading of the output stands, for a supervisor that takes over.
    log_offset: int = 0
    log_read_at: float | None = None
    step_source: int | None = None
    paced: bool = False  # the job has shown a loop of work, not only its start-up messages

    @property
    def position(self) -> tuple[int, int] | None:
        """How far the job got, for comparing attempts."""
        return None if self.step is None and self.epoch is None else (self.epoch or 0, self.step or 0)

    @property
    def first_position(self) -> tuple[int, int] | None:
        return None if self.position is None else (self.first_epoch or 0, self.first_step or 0)


def load(run: Run, number: int) -> Observed:
    """Empty for an attempt that nobody saw."""
    return from_data(Observed, read_json(run.attempt_folder(number) / FILE) or {})
