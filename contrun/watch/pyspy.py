"""Running py-spy against a job: from here where the kernel allows it, else from a helper container."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.job import Job
from contrun.watch import procfs
from contrun.watch.traceable import yama_scope

IN_HELPER = "/contrun-py-spy"

# A blocking dump stops the job and interrupts its system calls.
DUMP = ("dump", "--json", "--full-filenames", "--nonblocking")


@cache
def binary() -> str:
    """pip puts it beside contrun's own script, which under pipx is not on the PATH."""
    folders = (
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", "posix_user"),
        os.environ.get("PATH", ""),
    )
    found = shutil.which("py-spy", path=os.pathsep.join(folders))
    if found is None:
        raise ContrunError("py-spy is not installed", "run `pip install py-spy` where contrun is installed")
    return os.path.realpath(found)


def may_trace(pid: int) -> bool:
    """Whether this process may read another's memory. Opening `mem` is the kernel's own test of that."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        return False
    except OSError:
        pass  # it has ended
    return True


def refusal() -> ContrunError:
    """Why a host job's stacks can't be read."""
    scope = yama_scope()
    if scope == 0:
        return ContrunError(
            "the kernel lets only root read this process, which is another user's or undumpable"
        )
    allowed = "only the first process of a host job" if scope == 1 else "no process of a host job"
    return ContrunError(
        f"this machine lets {allowed} be read (kernel.yama.ptrace_scope is {scope})",
        "use the Docker runtime, or have an administrator run `sysctl kernel.yama.ptrace_scope=0`",
    )


def run_pyspy(job: Job, pid: int, arguments: Sequence[str], seconds: float) -> bytes:
    """The output of `py-spy ARGUMENTS --pid PID`, for a pid as the host numbers it.

    It may run in a container, so a file to write must be /dev/stdout. Raises ContrunError, or NoAnswer.
    """
    if may_trace(pid):
        code, out, err = _run_here([binary(), *arguments, "--pid", str(pid)], seconds)
    elif job.attempt.container and (inner := procfs.inner_pid(pid)):
        code, out, err = run_in_helper(job, [IN_HELPER, *arguments, "--pid", str(inner)], seconds)
    else:
        raise refusal()
    if code != 0:
        raise ContrunError(complaint(err.decode(errors="replace")))
    return out


def complaint(output: str) -> str:
    first = next((line for line in output.splitlines() if line.strip()), "no message")
    return f"py-spy failed: {first.removeprefix('Error: ')[:200]}"


def _run_here(argv: list[str], seconds: float) -> tuple[int, bytes, bytes]:
    try:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise ContrunError(f"py-spy could not start: {error.strerror}") from error
    try:
        out, err = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"py-spy gave no answer within {seconds:.0f}s") from None
    finally:
        # Reading a job that is stuck in the kernel can stick py-spy too, so don't wait for it long.
        child.kill()
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.2)
    return child.returncode, out, err


def run_in_helper(job: Job, argv: Sequence[str], seconds: float) -> tuple[int, bytes, bytes]:
    """Run a command that can see and read the job's processes. The job itself gains no privilege."""
    from contrun.runtime import sidecar

    run = job.run
    image = job.attempt.image or run.state().image
    assert image is not None
    host_config = {
        "PidMode": f"container:{job.attempt.container}",
        # DAC_OVERRIDE, which every container has by default, opens the job's own files in /proc.
        "CapDrop": ["ALL"],
        "CapAdd": ["SYS_PTRACE", "DAC_OVERRIDE"],
        "SecurityOpt": ["no-new-privileges"],
        "ReadonlyRootfs": True,
        "Mounts": [sidecar.bind(binary(), IN_HELPER, read_only=True)],
    }
    labels = sidecar.labels(run.home.path, run.id)
    return sidecar.run(run.record.engine, image, argv, labels, host_config, seconds)
