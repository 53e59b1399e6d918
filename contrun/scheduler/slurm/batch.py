"""What Slurm's batch script becomes. It passes on Slurm's TERM, and replaces a supervisor that has died.

The allocation, and so the job, ends with this process. It therefore stays while the job may be alive.
"""

import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress

from contrun.base import upgrade
from contrun.base.processes import module_command
from contrun.runtime.launcher import Launcher
from contrun.store import events
from contrun.store.home import Home
from contrun.store.run import Run
from contrun.store.state import RunState
from contrun.store.writer import Busy, Writer
from contrun.supervise.crashes import Crashes, Restarts
from contrun.supervise.daemon import Sleeper
from contrun.supervise.unsupervised import may_be_alive, stand_in, stop_job

UNFINISHED = 3  # the exit code of a supervisor that leaves in good order, without its run having succeeded


def allocation_name() -> str:
    return f"{os.environ['SLURM_JOB_ID']}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"


def is_ours(state: RunState) -> bool:
    """Whether this allocation is the one that has the run."""
    latest = state.latest(events.Allocated)
    return latest is not None and latest.allocation == allocation_name()


class _Batch:
    def __init__(self, run: Run) -> None:
        self._run, self._restarts = run, Restarts(run.path / "supervisor.log")
        # A restart costs the supervisor too, so after an upgrade this stays until it needs an import.
        self._sleeper = Sleeper(signal.SIGCHLD, hands_over=False)
        upgrade.before_restart.append(self._kill_child)
        self._child: subprocess.Popen[bytes] | None = None
        self._terminated = False
        signal.signal(signal.SIGTERM, self._terminate)

    def _terminate(self, *_: object) -> None:
        """Where Slurm tracks jobs by cgroup, it signals only the batch script itself."""
        self._terminated = True
        if self._child:
            self._child.terminate()

    def _kill_child(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def see_through(self) -> bool:
        """Whether the run has succeeded."""
        while True:
            if self._child and (code := self._child.poll()) is not None:
                if code in (0, UNFINISHED):
                    return code == 0
                self._child = None
                self._restarts.ended(code, self._run.state())
            try:
                if (self._restarts.crashes or not self._child) and not self._cover():
                    return self._run.state().state == "succeeded"
            except Exception:
                with suppress(OSError):
                    traceback.print_exc()
            if not self._child and not self._terminated and self._restarts.due():
                self._restarts.starting()
                self._child = subprocess.Popen(module_command("contrun.supervise.node", sys.argv[1:]))
            self._sleeper.sleep(0.5 if self._restarts.crashes or not self._child else 60)

    def _cover(self) -> bool:
        """Do what can't wait for a supervisor that works. False once the allocation is of no more use."""
        run, state, crashes = self._run, self._run.state(), self._restarts.crashes
        ours = is_ours(state)
        alive = state.last if ours and state.last and may_be_alive(run, state.last) else None
        if alive:
            with suppress(OSError):
                Launcher(run.attempt_folder(alive.number)).beat(time.monotonic_ns())
        if self._child:
            return True
        if self._terminated:
            if alive:
                stop_job(run, alive, run.spec.stop.grace)
            return alive is not None
        if crashes and crashes.repeated and ours:
            return self._stand_in(crashes)
        # Before this allocation has the run, its end is for the login node to write.
        return not state.finished and not (crashes and crashes.lasting)

    def _stand_in(self, crashes: Crashes) -> bool:
        with suppress(Busy), Writer(self._run, lock=f"{self._run.id}-{allocation_name()}") as writer:
            if not writer.state.finished:
                stand_in(writer, crashes)
            if writer.state.finished:
                from contrun.notify import announce

                announce.wait_for_senders(20)  # the allocation's end would kill the sender
                return False
        return True


def main() -> None:
    """Exits with 0 only if the run succeeded, for `afterok`."""
    sys.exit(not _Batch(Home(sys.argv[1]).run(sys.argv[2])).see_through())
