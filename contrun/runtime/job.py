"""The protocol between a supervisor and one attempt's processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from contrun.errors import ContrunError
from contrun.machine import Process
from contrun.spec.model import Command
from contrun.store.run import Run
from contrun.store.state import Attempt

if TYPE_CHECKING:
    from contrun.runtime.launcher import Launcher


class StartError(ContrunError):
    """The job could not be started, and trying again won't change that."""


class StartInterrupted(ContrunError):
    """The engine went down in the middle of the start. The container is spoilt, but a new one will do."""


@dataclass(frozen=True)
class Launch:
    """What differs from one attempt to the next, besides its GPUs and image."""

    command: Command
    env: Mapping[str, str] = field(default_factory=dict)
    heartbeat: float | None = None  # seconds without a `beat` after which the launcher ends the job


@dataclass(frozen=True)
class JobStatus:
    phase: Literal["absent", "created", "running", "exited", "unknown"]
    exit_code: int | None = None  # 128 + N for signal N; None where it was lost
    oom_killed: bool = False  # the engine saw the kernel kill some process for memory
    # What ended it, where that was neither the job nor contrun: the engine restarted, the machine
    # restarted, or someone stopped or removed the container.
    interrupted: Literal["engine", "host", "outside"] | None = None
    start_error: str | None = None  # it never ran; a message with its fix


class Job(Protocol):
    """Every method has a deadline, and raises NoAnswer or reports `unknown` past it."""

    run: Run
    attempt: Attempt

    def create(self, launch: Launch) -> tuple[str | None, list[str]]:
        """Make everything ready: the container's id, and the engine's warnings. It may be repeated."""

    def start(self) -> Process | None:
        """Start it, and return the top of its process tree. A repeat never runs the job twice."""

    def status(self) -> JobStatus:
        """Costs no call to the engine while the job runs."""

    def pids(self) -> list[int]:
        """The job's processes as the host numbers them, parents first, without contrun's launcher.

        Empty where the engine's processes can't be seen from here.
        """

    def paused(self) -> bool:
        """Whether the container is frozen, as during a commit."""

    def signal(self, name: str) -> None:
        """Send a signal, such as TERM, to every process of the job, and have the launcher wait for all."""

    def kill(self) -> None: ...

    def execute(self, argv: Sequence[str], seconds: float) -> tuple[int, bytes]:
        """Run a command beside the job, as its user, and return the exit code and output."""

    def wrote_files(self) -> bool:
        """Whether this attempt changed anything in its work folder, HOME, volumes or container."""

    def hand_back(self) -> None:
        """Give the caller the files that a job of another user wrote. It works on a running job too."""

    def remove(self) -> None: ...


def job_of(run: Run, attempt: Attempt) -> Job:
    """A handle on an attempt, from any process of the host that it runs on."""
    if run.spec.runtime == "host":
        from contrun.runtime.host import HostJob

        return HostJob(run, attempt)
    from contrun.runtime.container import ContainerJob

    return ContainerJob(run, attempt)


def after_restart(launcher: "Launcher") -> JobStatus:
    """The status of an attempt whose machine has restarted or is lost, from the launcher's files alone."""
    record = launcher.exit()
    if record and not record.signalled and not launcher.lapsed():
        return JobStatus("exited", record.code)
    return JobStatus("exited", record.code if record else None, interrupted="host")
