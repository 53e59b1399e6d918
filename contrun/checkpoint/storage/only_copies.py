"""What `contrun gc` deletes only when asked for by name, as it can't be made again."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from contrun.base.machine import host_name
from contrun.checkpoint.capture import backup
from contrun.checkpoint.container import container_files
from contrun.checkpoint.storage import catalog, retention
from contrun.checkpoint.storage.garbage import Garbage
from contrun.errors import ContrunError
from contrun.runtime.docker import commits
from contrun.runtime.docker.container import ContainerJob
from contrun.store import events
from contrun.store.durable import remove_tree
from contrun.store.home import Home
from contrun.store.outcome import CheckpointEntry
from contrun.store.run import Run
from contrun.store.state import Attempt
from contrun.store.writer import Writer


def in_containers(home: Home, note: Callable[[str], None]) -> Iterator[Garbage]:
    for run in home.all():
        state = run.state()
        if not (state.finished and run.owned_here):
            continue
        for attempt in state.attempts:
            folder = container_files.folder_of(run, attempt.number)
            if not (attempt.kept or folder.exists()):
                continue
            try:
                size = catalog.own_size([folder]) + _size_of_container(run, attempt)
            except ContrunError as error:
                note(f"attempt {attempt.number} of {run.label} was not looked at: {error.message}")
                continue
            files = container_files.sizes(run, attempt.number)
            example = f", such as {max(files, key=files.__getitem__)}" if files else ""
            what = f"what attempt {attempt.number} of {run.label} wrote inside its container{example}"
            yield Garbage(what, size, partial(_if_finished, run, partial(_delete_files, attempt)))
        for entry in filter(retention.holds_the_only_copy, state.checkpoints):
            what = f"commit {entry.id} of {run.label}, from before a rollback"
            yield Garbage(what, entry.size, partial(_if_finished, run, partial(_delete_commit, entry)))


def in_backups(home: Home) -> Iterator[Garbage]:
    for run in home.all():
        if run.owned_here and (numbers := backup.numbers(run)) and run.state().finished:
            what = f"the files of {run.label} {backup.describe(numbers)}"
            folders = [backup.folder_of(run, number) for number in numbers]
            yield Garbage(
                what, catalog.own_size(folders), partial(_if_finished, run, partial(_delete, folders))
            )


def _size_of_container(run: Run, attempt: Attempt) -> int:
    if attempt.kept and attempt.host != host_name():
        raise ContrunError(f"its container is on {attempt.host}")
    return ContainerJob(run, attempt).written().size if attempt.kept else 0


def _if_finished(run: Run, delete: Callable[[Writer], None]) -> None:
    with Writer(run, 5) as writer:
        if not writer.state.finished:
            raise ContrunError(f"{run.label} was resumed meanwhile")
        delete(writer)


def _delete_files(attempt: Attempt, writer: Writer) -> None:
    if attempt.kept:
        ContainerJob(writer.run, attempt).remove()
        writer.record(events.Cleared(attempt.number, kept=False))
    remove_tree(container_files.folder_of(writer.run, attempt.number))
    writer.warn(f"kept-{attempt.number}", None)


def _delete_commit(entry: CheckpointEntry, writer: Writer) -> None:
    catalog.remove(writer, [entry])
    commits.remove_images(writer.run, writer.state)


def _delete(folders: list[Path], _: Writer) -> None:
    for folder in folders:
        remove_tree(folder)
