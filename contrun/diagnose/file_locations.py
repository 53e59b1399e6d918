"""Where a run's files are, and which of them contrun has moved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from contrun.base.deadline import within
from contrun.base.text import first_few
from contrun.base.units import format_size
from contrun.checkpoint import paths
from contrun.checkpoint.capture import backup
from contrun.checkpoint.container import container_files
from contrun.diagnose.explanation import Move, Place
from contrun.errors import NoAnswer
from contrun.runtime import folders
from contrun.store import events, moves
from contrun.store.run import Run
from contrun.store.state import RunState

_DEADLINE = 5


def places(run: Run, state: RunState) -> Iterator[Place]:
    if not any(attempt.started for attempt in state.attempts):
        return
    yield Place("its work folder", str(run.work))
    if run.job_home.is_dir() and os.listdir(run.job_home):
        yield Place(f"its HOME, {folders.HOME}", str(run.job_home))
    for volume in (one for one in run.spec.volumes if not one.read_only):
        yield Place(f"its {'Docker ' * volume.named}volume {volume.target}", volume.source)
    for attempt in state.attempts:
        what = f"what attempt {attempt.number} wrote inside its container"
        if (folder := container_files.folder_of(run, attempt.number)).exists():
            size = format_size(sum(container_files.sizes(run, attempt.number).values()))
            yield Place(f"{what} ({size})", str(folder))
        elif attempt.kept:
            yield Place(what, f"container {(attempt.container or '')[:12]} on {attempt.host}")
    for number in backup.numbers(run):
        what = "its files"
        with suppress(NoAnswer):
            if not (replaced := within(_DEADLINE, "a volume", partial(backup.replaced, run, number))):
                continue
            what = first_few([paths.shown(path) for path in sorted(replaced)], 1)
        yield Place(f"{what}, {backup.describe([number])}", f"{backup.folder_of(run, number)}/files")


def moved(run: Run, state: RunState) -> Iterator[Move]:
    """Every file, in the order of the moves."""

    def on_host(path: str) -> str:
        return str(folders.on_host(run, path) or path)

    for number in range(1, len(state.attempts) + 2):
        undone = moves.is_undone(state, number)
        for one in moves.moved_before(state, number):
            back = undone and one.grounds != "commit" and on_host(one.path).startswith(f"{run.path}/")
            yield Move(number, paths.shown(one.path), on_host(one.to), one.reason, one.grounds, back)
        for event in state.every(events.Undoing):
            if event.number == number:
                for one in event.files:
                    yield Move(number, paths.shown(one.path), on_host(one.to), one.reason, one.grounds)
