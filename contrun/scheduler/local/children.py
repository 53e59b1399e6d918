"""The dispatcher's child processes: supervisors and preparers, restarted with growing delays."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from contrun.base.processes import detach
from contrun.store.home import Home
from contrun.store.run import Run
from contrun.supervise.crashes import Crashes, Restarts

_SUPERVISOR = "contrun.supervise.supervisor"
_SPARE_SECONDS = 20.0


@dataclass
class _Child:
    restarts: Restarts
    process: "Popen[bytes] | None" = None


class Children:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._children: dict[str, _Child] = {}
        self._spare: Popen[bytes] | None = None
        self._spare_wanted = 0.0

    def keep_spare(self) -> None:
        """Have a supervisor ready for a while, so that the next run needn't wait for its imports."""
        self._spare_wanted = time.monotonic()
        if not self._spare:
            log = self._home.host_folder / "dispatcher.log"
            self._spare = detach(_SUPERVISOR, [self._home.path], log, pipe=True)

    def crashes(self, key: str, run: Run) -> Crashes | None:
        """Those of the supervisor or preparer with this run's id or submission, unless one is running."""
        child = self._children.get(key)
        if child and child.process and child.process.poll() is not None:
            child.restarts.ended(child.process.returncode, run.state())
            child.process = None
        return child.restarts.crashes if child and not child.process else None

    def supervise(self, run: Run) -> None:
        self._ensure(run.id, run, _SUPERVISOR, run.path / "supervisor.log")

    def prepare(self, run: Run) -> None:
        log = run.submission_folder / "preparer.log"
        self._ensure(run.record.submission, run, "contrun.supervise.preparer", log)

    def _ensure(self, key: str, run: Run, module: str, log: Path) -> None:
        # What a spare says before it has a run goes to another log, so a crash is tried again without one.
        crashed = self.crashes(key, run)
        child = self._children.setdefault(key, _Child(Restarts(log)))
        if child.process is None and child.restarts.due():
            child.restarts.starting()
            spare = self._use_spare(key) if module == _SUPERVISOR and not crashed else None
            child.process = spare or detach(module, [self._home.path, key], log)

    def _use_spare(self, run_id: str) -> "Popen[bytes] | None":
        spare, self._spare = self._spare, None
        if spare is None or spare.stdin is None:
            return None
        with suppress(BrokenPipeError), spare.stdin as pipe:
            pipe.write(f"{run_id}\n".encode())
        return spare if spare.poll() is None else None

    def forget(self, key: str) -> None:
        """Its crashes have ended the run, and must not count against a `resume`."""
        del self._children[key]

    def tidy(self, wanted: set[str]) -> None:
        """Reap children that have ended, and forget those that won't be needed again."""
        self._children = {
            key: child
            for key, child in self._children.items()
            if (child.process and child.process.poll() is None) or key in wanted
        }
        if time.monotonic() - self._spare_wanted > _SPARE_SECONDS:
            self.dismiss_spare()

    def dismiss_spare(self) -> None:
        if self._spare:
            self._spare.kill()
            self._spare.wait()
            self._spare = None
