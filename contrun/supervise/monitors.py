"""The monitors of one live attempt, kept apart so that a fault in one harms neither the job nor the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from loguru import logger

from contrun.errors import NoAnswer
from contrun.store.outcome import Ending
from contrun.supervise.context import LiveAttempt, Monitor

if TYPE_CHECKING:
    from contrun.watch.observed import Observed

M = TypeVar("M", bound=Monitor)


class Monitors:
    """They are imported only once the job has started, which keeps `up` quick."""

    def __init__(self, attempt: LiveAttempt) -> None:
        from contrun.checkpoint.keeper import Keeper
        from contrun.repro.record import Recorder
        from contrun.runtime.container import ContainerJob
        from contrun.watch.watcher import Watcher

        self._context, spec, job = attempt.context, attempt.context.spec, attempt.job
        self._monitors: dict[str, Monitor] = {}
        self._failing: set[str] = set()
        self._add("recording the environment", lambda: Recorder(attempt))
        if isinstance(job, ContainerJob) and not job.image.has_shell:
            from contrun.runtime.log_stream import LogStream

            self._add("copying Docker's log", lambda: LogStream(job))
        if spec.runtime == "host" and (limit := spec.resources.memory):
            from contrun.runtime.host_memory import MemoryCheck

            self._add("the memory check", lambda: MemoryCheck(job, limit))
        if attempt.gpus:
            from contrun.gpu.guard import GpuGuard

            self._add("the GPU health check", lambda: GpuGuard(attempt))
        self._watcher = watcher = self._add("the watchdog", lambda: Watcher(attempt))
        self._add("checkpointing", lambda: Keeper(attempt, watcher or _Blind()))

    def _add(self, name: str, make: Callable[[], M]) -> M | None:
        with self._guarded(name):
            self._monitors[name] = monitor = make()
            return monitor
        return None

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except NoAnswer:
            pass
        except Exception:
            if name not in self._failing:
                self._failing.add(name)
                logger.exception(f"{name} failed")
                log = self._context.run.path / "supervisor.log"
                self._context.warn(f"fault:{name}", f"{name} met an error, which is in {log}")

    def tick(self, now: float) -> Ending | None:
        for name, monitor in self._monitors.items():
            with self._guarded(name):
                if ending := monitor.tick(now):
                    return ending
        return None

    def save_evidence(self) -> None:
        if self._watcher:
            self._watcher.save_evidence()

    def close(self) -> None:
        for name, monitor in self._monitors.items():
            with self._guarded(name):
                monitor.close()


class _Blind:
    """Stands in for a watchdog that could not start, so that checkpoints are still taken."""

    @property
    def observed(self) -> "Observed":
        from contrun.watch.observed import Observed

        return Observed()
