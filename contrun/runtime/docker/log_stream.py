"""Copies Docker's own log stream, for an image without a shell to run the launcher."""

from contextlib import suppress

from contrun.base.deadline import Background
from contrun.errors import NoAnswer
from contrun.runtime.docker.engine import answering, connect
from contrun.runtime.hooks import Monitor
from contrun.store.log import Log
from contrun.store.run import Run


class LogStream(Monitor):
    def __init__(self, run: Run, attempt: int, container: str) -> None:
        self._endpoint, self._container, self._log = run.record.engine, container, Log(run, attempt)
        self._copy = Background("copying Docker's log", self._follow)

    def _follow(self) -> None:
        # Docker's timestamps don't order its lines, so each connection starts over and skips what we have.
        skip = self._log.size()
        with (
            answering("stream the log"),
            connect(self._endpoint, None) as api,
            open(self._log.path, "ab", buffering=0) as file,
        ):
            for data in api.logs(self._container, stream=True, follow=True):
                file.write(data[skip:])
                skip = max(skip - len(data), 0)

    def tick(self, now: float) -> None:
        if self._copy.done:
            self._copy = Background("copying Docker's log", self._follow)

    def close(self) -> None:
        with suppress(NoAnswer):
            self._copy.result(60)
        if self._copy.done:  # a broken connection looks like the end of the log
            Background("copying Docker's log", self._follow).result(60)
