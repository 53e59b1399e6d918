"""What a job was doing at one moment. It is saved before any kill, and `contrun stacks` prints it."""

from dataclasses import dataclass
from typing import Literal

from contrun.records import from_data, to_data
from contrun.store.durable import read_json, write_json
from contrun.store.run import Run

WaitKind = Literal["lock", "pipe", "child", "sleep", "poll", "network", "input", "disk", "stopped", "other"]

Tier = Literal["blocked", "waiting", "collective", "silence", "stalled"]
"""The rule that called a hang: a deadlock, a wait on the world, ranks that wait for each other, the spec's
own cap, or a wait inside the job that a timer might yet end."""


@dataclass(frozen=True)
class Frame:
    function: str
    file: str  # as the job sees it
    line: int
    own: bool = False  # the user's code, not the standard library or an installed package
    source: str | None = None  # the text of that line, where the file could be read

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Wait:
    """What a sleeping thread asked of the kernel."""

    kind: WaitKind
    call: str | None = None  # the system call, such as futex or read
    timed: bool | None = None  # whether it ends by itself; None if that can't be told
    target: str | None = None  # the file, pipe or socket that it waits on; for epoll, one that leaves the job
    holder: int | None = None  # for a file lock, the process that holds it if that is not the job's
    seconds: float | None = None  # the longest that a timed wait can still last
    outside: bool = False  # the other end of its pipe or socket is not the job's


@dataclass(frozen=True)
class Thread:
    tid: int  # as the host sees it; 0 for a Python thread that couldn't be matched to a kernel thread
    name: str = ""
    main: bool = False
    state: str = "?"  # the kernel's letter: R running, S sleeping, D in I/O, T stopped
    wait_channel: str | None = None
    wait: Wait | None = None
    frames: tuple[Frame, ...] = ()  # Python frames, innermost first
    wakes: int = 0  # how often it has gone to sleep; unchanged between two looks, it never woke
    read: int = 0  # bytes so far, from files and pipes
    written: int = 0
    hands_over: bool | None = None  # this and `feeds` are set only in what older versions stored
    feeds: bool = False

    @property
    def own_frame(self) -> Frame | None:
        """The innermost frame in the user's own code."""
        return next((frame for frame in self.frames if frame.own), None)


@dataclass(frozen=True)
class JobProcess:
    pid: int  # as the host and NVML see it
    parent: int = 0
    name: str = ""
    command: str = ""
    state: str = "?"
    memory: int = 0  # resident bytes
    python: bool = False
    local_sockets: int = 0
    network_sockets: int = 0
    outside_peers: int = 0  # connections that lead out of the job
    threads: tuple[Thread, ...] = ()  # the main thread first
    no_stacks: str | None = None  # why a Python process has no frames
    exit_code: int | None = None  # of a zombie; negative for the signal that ended it

    @property
    def main(self) -> Thread | None:
        return self.threads[0] if self.threads else None


@dataclass(frozen=True)
class Usage:
    """Bytes in use, and the most that could be."""

    used: int
    limit: int | None = None


@dataclass(frozen=True)
class Disk:
    path: str  # a folder on the host that the job writes to
    free: int
    total: int
    free_inodes: int | None = None


@dataclass(frozen=True)
class GpuOwner:
    pid: int
    memory: int | None = None
    ours: bool = False  # one of this job's processes
    user: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class GpuState:
    uuid: str
    index: int | None = None
    name: str | None = None
    granted: bool = True  # False for a card that the job uses without a lease
    use: float | None = None  # percent of the time with a kernel running
    memory_traffic: float | None = None  # percent of the time with memory read or written
    memory_used: int | None = None
    memory_total: int | None = None
    temperature: float | None = None
    power: float | None = None  # watts
    power_limit: float | None = None
    throttled: tuple[str, ...] = ()
    error: str | None = None  # the card is lost, or NVML gave no answer
    owners: tuple[GpuOwner, ...] = ()


@dataclass(frozen=True)
class Evidence:
    taken: float  # seconds since the epoch
    attempt: int
    tier: Tier | None = None  # set when the watchdog called a hang
    quiet: float | None = None  # seconds without progress
    threshold: float | None = None  # the seconds that `tier` allowed
    processes: tuple[JobProcess, ...] = ()  # those that best explain a hang come first
    log_tail: tuple[str, ...] = ()
    memory: Usage | None = None
    shm: Usage | None = None
    disks: tuple[Disk, ...] = ()
    gpus: tuple[GpuState, ...] = ()
    xids: tuple[str, ...] = ()  # the driver's error lines since the attempt began
    gaps: tuple[str, ...] = ()  # what couldn't be collected, and why

    @property
    def culprit(self) -> tuple[JobProcess, Thread] | None:
        """The thread to show first."""
        return next(((process, process.main) for process in self.processes if process.main), None)

    @property
    def own_frames(self) -> tuple[Frame, ...]:
        """Each distinct place in the user's own code where a thread stands, those of main threads first."""
        mains = [process.main for process in self.processes if process.main]
        others = [thread for process in self.processes for thread in process.threads[1:]]
        return tuple(dict.fromkeys(thread.own_frame for thread in mains + others if thread.own_frame))

    @property
    def own_frame(self) -> Frame | None:
        return next(iter(self.own_frames), None)


def save(run: Run, evidence: Evidence) -> None:
    write_json(run.attempt_folder(evidence.attempt) / "evidence.json", to_data(evidence))


def load(run: Run, number: int) -> Evidence | None:
    """What was saved before contrun ended that attempt, if it did."""
    data = read_json(run.attempt_folder(number) / "evidence.json")
    return None if data is None else from_data(Evidence, data)
