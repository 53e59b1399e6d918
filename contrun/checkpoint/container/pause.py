"""Sees to it that a commit's pause ends. The engine unpauses by itself, but not if it dies meanwhile."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from contrun.base.keepalive import Keepalive
from contrun.errors import ContrunError
from contrun.runtime.docker.container import ContainerJob
from contrun.runtime.job import Job
from contrun.watch.kernel.cgroup import Cgroup

_LOOKS = 3


class Stranded(ContrunError):
    """The job is frozen, but the engine died before it had noted the pause, and now refuses to undo it."""


def _marker(job: Job) -> Path:
    """Tells our pause from a user's `docker pause`, also for a later supervisor."""
    return job.run.attempt_folder(job.attempt.number) / "committing"


def may_be_left_paused(job: Job) -> bool:
    return _marker(job).exists()


@contextmanager
def pausing(job: Job, keepalive: Keepalive) -> Iterator[None]:
    _marker(job).touch()
    try:
        yield
    except ContrunError:
        unpause(job, keepalive)
        raise
    _marker(job).unlink(missing_ok=True)


def unpause(job: Job, keepalive: Keepalive) -> None:
    """Waits for the engine to come back, unless the work is called off. Raises Stranded."""
    denials = 0
    while denials < _LOOKS:
        keepalive.beat()
        with suppress(ContrunError):
            if job.paused():
                ContainerJob(job.run, job.attempt).unpause()
            if not _frozen(job):
                _marker(job).unlink(missing_ok=True)
                return
            denials += 1
        time.sleep(1)
    raise Stranded("the Docker engine stopped during a commit, and can't unpause the job")


def _frozen(job: Job) -> bool:
    root = job.attempt.root
    cgroup = Cgroup.of(root.pid) if root and root.alive() else None
    return cgroup is not None and cgroup.frozen()
