"""The dispatcher's child processes: supervisors and preparers, restarted with growing delays."""

import time
from contextlib import suppress
from dataclasses import dataclass
from subprocess import Popen

from contrun.store.home import Home
from contrun.supervise.spawn import detach

_SUPERVISOR = "contrun.supervise.supervisor"
_SPARE_SECONDS = 20.0
_STEADY_SECONDS = 10.0
_LONGEST_DELAY = 10.0


@dataclass
class _Child:
    process: "Popen[bytes]"
    started: float
    delay: float


class Crew:
    def __init__(self, home: Home) -> None:
        self._home, self._log = home, home.host_folder / "dispatcher.log"
        self._children: dict[str, _Child] = {}
        self._spare: _Child | None = None

    def keep_spare(self) -> None:
        """Have a supervisor ready for a while, so that the next run needn't wait for its imports."""
        now = time.monotonic()
        if self._spare:
            self._spare.started = now
        else:
            self._spare = _Child(detach(_SUPERVISOR, [self._home.path], self._log, pipe=True), now, 0)

    def supervise(self, run_id: str) -> None:
        self._ensure(run_id, _SUPERVISOR)

    def prepare(self, submission: str) -> None:
        self._ensure(submission, "contrun.supervise.preparer")

    def _ensure(self, key: str, module: str) -> None:
        now, delay = time.monotonic(), 0.0
        if last := self._children.get(key):
            if last.process.poll() is None or now < last.started + last.delay:
                return
            if now - last.started < last.delay + _STEADY_SECONDS:
                delay = min(last.delay * 2 or 0.25, _LONGEST_DELAY)
        process = self._use_spare(key) if module == _SUPERVISOR else None
        self._children[key] = _Child(process or detach(module, [self._home.path, key], self._log), now, delay)

    def _use_spare(self, run_id: str) -> "Popen[bytes] | None":
        spare, self._spare = self._spare, None
        if spare is None or spare.process.stdin is None:
            return None
        with suppress(BrokenPipeError), spare.process.stdin as pipe:
            pipe.write(f"{run_id}\n".encode())
        return spare.process if spare.process.poll() is None else None

    def tidy(self, wanted: set[str]) -> None:
        """Reap children that have ended, and forget those that won't be needed again."""
        self._children = {
            key: child
            for key, child in self._children.items()
            if child.process.poll() is None or key in wanted
        }
        if self._spare and time.monotonic() - self._spare.started > _SPARE_SECONDS:
            self.dismiss_spare()

    def dismiss_spare(self) -> None:
        if self._spare:
            self._spare.process.kill()
            self._spare.process.wait()
            self._spare = None
