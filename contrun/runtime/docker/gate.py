"""Keeps a commit's pause apart from a command that is starting in the same container.

If the engine pauses a container while it starts an exec there, each waits for the other, and the job stays
frozen for good. Such a commit holds the gate throughout; an exec only while it is being created.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from contrun.errors import NoAnswer
from contrun.store.locks import Lock
from contrun.store.run import Run

_ABANDONED = 30  # seconds after which an exec that was created is taken never to be started


@contextmanager
def gate(run: Run, seconds: float) -> Iterator[None]:
    lock = Lock.take(run.home.lock_folder(f"{run.id}-gate"), seconds)
    if lock is None:
        raise NoAnswer(
            "the container is paused for a commit", "try again when `contrun checkpoints` lists it"
        )
    try:
        yield
    finally:
        lock.release(remove=True)


def await_execs(api: Any, container: str) -> None:
    """Wait until every exec that the engine knows of has its process, the user's own included."""
    from docker.errors import NotFound

    give_up, latest = time.monotonic() + _ABANDONED, time.monotonic() + 10 * _ABANDONED
    while time.monotonic() < latest:
        starting = []
        for name in api.inspect_container(container).get("ExecIDs") or ():
            with suppress(NotFound):
                found = api.exec_inspect(name)
                if not found["Pid"] and found["ExitCode"] is None:
                    starting.append(found["Running"])
        if not starting or (not any(starting) and time.monotonic() > give_up):
            return
        time.sleep(0.1)
    raise NoAnswer("a command is still starting in the container")
