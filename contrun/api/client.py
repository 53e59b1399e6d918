"""The Python API."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from contrun.api import open_home
from contrun.api.info import RunInfo, describe
from contrun.errors import UsageError
from contrun.store.run import Run

Reference = str | RunInfo | Iterable[str | RunInfo]
"""An id, a unique prefix of one or a name; what `submit` or `runs` returned; or a list of these."""


def _quiet(_: str) -> None:
    pass


def _assignments(overrides: str | Iterable[str]) -> list[str]:
    found = (
        list(overrides) if isinstance(overrides, Iterable) and not isinstance(overrides, str) else [overrides]
    )
    if isinstance(overrides, Mapping) or not all(isinstance(one, str) for one in found):
        raise UsageError("`overrides` takes KEY=VALUE texts", 'write overrides=["env.LR=1e-4", "gpus=2"]')
    return found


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
        if isinstance(run, RunInfo):
            return [self._home.find_one(run.id)]
        if not isinstance(run, Iterable) or isinstance(run, bytes | Mapping):
            fix = "give an id or a name as text, a RunInfo, or a list of these"
            raise UsageError(f"a value of type {type(run).__name__} doesn't name a run", fix)
        return list({found.id: found for one in run for found in self._find(one)}.values())

    def submit(
        self,
        spec: str | os.PathLike[str] | Mapping[str, Any],
        *,
        name: str | None = None,
        overrides: str | Sequence[str] = (),
    ) -> list[RunInfo]:
        """Start a spec file, or a dict of the same keys, and return its runs once started or queued.

        Paths in a dict are relative to the current folder. `overrides` are as `--set` takes them.
        """
        from contrun.api.start import start
        from contrun.spec.load import load_data, load_file

        if isinstance(spec, Mapping):
            plan = load_data(spec, Path.cwd(), _assignments(overrides), name)
        else:
            plan = load_file(Path(spec), _assignments(overrides), name)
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
        overrides: str | Sequence[str] = (),
    ) -> list[RunInfo]:
        """Go on with runs that stopped or failed, and return them once started or queued."""
        from contrun.api.start import start_again

        return describe(start_again(self._find(run), self._say, checkpoint, code, _assignments(overrides)))

    def remove(self, run: Reference) -> None:
        """Delete finished runs with their results, without asking."""
        from contrun.api.remove import remove

        if runs := self._find(run):
            remove(runs)
