"""Messages to a run's writer, as files, so that they work from any host that shares the folder."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contrun.base.machine import host_name
from contrun.store.durable import names_in, read_json, write_json
from contrun.store.run import Run

WAKE = signal.SIGURG  # ignored by default, so it can't hurt a process that is still starting


@dataclass(frozen=True)
class Request:
    path: Path

    @property
    def data(self) -> dict[str, Any]:
        return read_json(self.path) or {}

    @property
    def _reply(self) -> Path:
        return self.path.parent.parent / "replies" / self.path.name

    def done(self, reply: dict[str, Any] | None = None) -> None:
        if reply is not None:
            self._reply.parent.mkdir(exist_ok=True)
            write_json(self._reply, reply, sync=False)
        self.path.unlink(missing_ok=True)

    def take_reply(self) -> dict[str, Any] | None:
        """The writer's reply, once. None while there is none."""
        reply: dict[str, Any] | None = read_json(self._reply)
        if reply is not None:
            self._reply.unlink(missing_ok=True)
        return reply


def leave(run: Run, kind: str, data: dict[str, Any] | None = None) -> Request:
    """Leave a request, and wake the supervisor. One without data takes no block, so a full disk allows it."""
    path = run.path / "requests" / f"{time.time_ns()}-{os.getpid()}.{kind}"
    path.parent.mkdir(exist_ok=True)
    if data:
        write_json(path, data, sync=False)
    else:
        path.touch()
    run.home.poke(run)
    state = run.state()
    if state.supervisor and state.supervisor_host == host_name():
        state.supervisor.signal(WAKE)
    return Request(path)


def pending(run: Run, kind: str) -> list[Request]:
    """Requests of one kind, oldest first. Each stays until it is `done`."""
    folder = run.path / "requests"
    return [Request(folder / name) for name in names_in(folder) if name.endswith(f".{kind}")]
