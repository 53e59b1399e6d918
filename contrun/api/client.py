"""The Python API."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from contrun.api import open_home
from contrun.api.info import RunInfo, describe
from contrun.store.run import Run

Reference = str | RunInfo | Sequence[RunInfo]
"""An id, a unique prefix of one or a name; or what `submit` or `runs` returned."""


def _quiet(_: str) -> None:
    pass


class Client:
    """Starts and steers the runs of one state folder. A refusal raises `contrun.ContrunError`.

    Runs don't depend on this object or its process. `say` gets what the commands would print on stderr.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None = None, say: Callable[[str], None] = _quiet
    ) -> None:
        self._home, self._say = open_home(home), say

    def _find(self, run: Reference) -> list[Run]:
        if isinstance(run, str):
            return self._home.find(run)
        return [self._home.find_one(one.id) for one in ([run] if isinstance(run, RunInfo) else run)]

    def submit(
        self,
        spec: str | os.PathLike[str] | Mapping[str, Any],
        *,
        name: str | None = None,
        overrides: Sequence[str] = (),
    ) -> list[RunInfo]:
        """Start a spec file, or a dict of the same keys, and return its runs once started or queued.

        Paths in a dict are relative to the current folder. `overrides` are as `--set` takes them.
        """
        from contrun.api.start import start
        from contrun.spec.load import load_data, load_file

        if isinstance(spec, Mapping):
            plan = load_data(spec, Path.cwd(), overrides, name)
        else:
            plan = load_file(Path(spec), overrides, name)
        return describe(start(self._home, plan, self._say))

    def runs(self, all: bool = False) -> list[RunInfo]:
        """The active runs, or all of them, oldest first."""
        found = describe(self._home.all() if all else self._home.active())
        return [one for one in found if all or not one.finished]

    def inspect(self, run: Reference) -> list[RunInfo]:
        """How the runs stand now: one, or all those of a sweep."""
        return describe(self._find(run))

    def path(self, run: Reference) -> list[Path]:
        """The runs' work folders."""
        return [one.work for one in self._find(run)]

    def wait(self, run: Reference, timeout: float | None = None) -> list[RunInfo]:
        """Wait for the runs to end. After `timeout` seconds, raise TimeoutError and leave them running."""
        from contrun.api.tracking import wait

        runs = self._find(run)
        wait(runs, timeout)
        return describe(runs)

    def logs(
        self, run: Reference, *, follow: bool = False, tail: int | None = None, attempt: int | None = None
    ) -> Iterator[bytes]:
        """The job's output in pieces. With `follow` it goes on across attempts until the run ends."""
        from contrun.api import logs

        for piece in logs.read_all(self._find(run), logs.Selection(follow, tail, attempt=attempt)):
            if piece is None:
                time.sleep(logs.POLL)
            elif isinstance(piece, str):
                self._say(piece)
            else:
                yield piece

    def stop(
        self, run: Reference, *, grace: float | None = None, timeout: float | None = None
    ) -> list[RunInfo]:
        """Stop the runs and wait until they have ended. `grace` shortens the spec's, in seconds."""
        from contrun.api.stop import stop

        runs = self._find(run)
        stop(runs, grace, timeout)
        return describe(runs)

    def resume(
        self,
        run: Reference,
        *,
        checkpoint: str | None = None,
        code: bool = False,
        overrides: Sequence[str] = (),
    ) -> list[RunInfo]:
        """Go on with runs that stopped or failed, and return them once started or queued."""
        from contrun.api.start import start_again

        return describe(start_again(self._find(run), self._say, checkpoint, code, overrides))

    def remove(self, run: Reference) -> None:
        """Delete finished runs with their results, without asking."""
        from contrun.api.remove import remove

        if runs := self._find(run):
            remove(runs)
