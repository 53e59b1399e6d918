"""A run's stored checkpoints. The journal lists them; a folder that it doesn't list is a leftover.

So a folder is complete and durable before its entry is written, and its entry goes before it does.
"""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from contrun.checkpoint.recovery.grounds import Consent, Experiment
from contrun.checkpoint.storage import retention
from contrun.checkpoint.storage.manifest import Damaged, Manifest
from contrun.errors import ContrunError
from contrun.store import events
from contrun.store.durable import remove_tree, sync_folder
from contrun.store.outcome import CheckpointEntry
from contrun.store.run import Run
from contrun.store.state import RunState
from contrun.store.writer import Writer

AT_REST = ("success", "stop", "crash")
"""The triggers of a checkpoint that was taken once its attempt had ended."""
INHERITED = "inherited.json"
"""In an attempt's folder: the paths that earlier attempts wrote into the image that it started from."""


def folder_of(run: Run, checkpoint: str = "") -> Path:
    return run.path / "checkpoints" / checkpoint


def find(run: Run, state: RunState, reference: str) -> CheckpointEntry:
    """The checkpoint that a user means: `c3`, `3` or `latest`."""
    if not state.checkpoints:
        raise ContrunError(f"run {run.label} has no checkpoints", f"`contrun checkpoints {run.id}` says why")
    if reference == "latest":
        return newest_good(state) or state.checkpoints[-1]
    for entry in state.checkpoints:
        if entry.id in (reference, f"c{reference}"):
            return entry
    listed = ", ".join(entry.id for entry in state.checkpoints)
    raise ContrunError(f"run {run.label} has no checkpoint {reference!r}", f"choose one of {listed}")


def newest_good(state: RunState) -> CheckpointEntry | None:
    return next(filter(retention.is_good, reversed(state.checkpoints)), None)


class Rollback(NamedTuple):
    reference: str
    grounds: Experiment | Consent


def way_back(state: RunState) -> Rollback | None:
    """The checkpoint that the next attempt must go back to, if one is named."""
    if state.reopened_after == len(state.attempts) and state.reopened_from:
        return Rollback(state.reopened_from, Consent())
    begun = state.latest(events.Restoring)
    if begun and begun.number == len(state.attempts) + 1:
        return Rollback(begun.id, Experiment(begun.after) if begun.after else Consent())
    decision = state.last.decision if state.last else None
    if decision and (named := decision.restore or decision.detail.get("resume_from")):
        # The policy gives its grounds. After a lost node there are none, but the work folder is a copy.
        return Rollback(named, Experiment(decision.detail.get("after", "lost node")))
    return None


def stored(run: Run, entry: CheckpointEntry | None) -> tuple[Path, Manifest] | None:
    """A checkpoint's folder and manifest, if it has them."""
    try:
        return (folder_of(run, entry.id), Manifest.read(folder_of(run, entry.id))) if entry else None
    except Damaged:
        return None


def new_draft(run: Run) -> Path:
    if not folder_of(run).exists():
        folder_of(run).mkdir(exist_ok=True)
        sync_folder(run.path)
    return folder_of(run, f".draft-{os.urandom(4).hex()}")


def next_id(state: RunState) -> str:
    used = [one.id[1:] for one in state.ever_taken]
    return f"c{max((int(one) for one in used if one.isdigit()), default=0) + 1}"


def publish(writer: Writer, draft: Path, entry: CheckpointEntry) -> None:
    folder = folder_of(writer.run, entry.id)
    remove_tree(folder)
    draft.rename(folder)
    sync_folder(folder.parent)
    writer.record(events.Checkpointed(entry))


def amend(writer: Writer, entry: CheckpointEntry, **detail: Any) -> CheckpointEntry:
    """Change what is noted about a checkpoint. None removes a note."""
    merged = {key: value for key, value in {**entry.detail, **detail}.items() if value is not None}
    amended = dataclasses.replace(entry, detail=merged)
    if amended != entry:
        writer.record(events.Checkpointed(amended))
    return amended


def remove(writer: Writer, entries: Iterable[CheckpointEntry]) -> None:
    for entry in entries:
        writer.record(events.CheckpointRemoved(entry.id))
        remove_tree(folder_of(writer.run, entry.id))


def leftovers(run: Run, state: RunState) -> list[Path]:
    """Only the run's writer may remove these, and only while it has no draft in hand."""
    listed = {entry.id for entry in state.checkpoints}
    mentioned = {one.id for one in state.ever_taken}
    folder = folder_of(run)
    names = os.listdir(folder) if folder.is_dir() else []
    # A checkpoint that the journal never heard of may be one whose line a failing disk has lost.
    dead = (mentioned - listed) | {next_id(state)}
    return [folder / name for name in sorted(names) if name in dead or name.startswith(".draft-")]


def own_size(folders: Iterable[Path]) -> int:
    """The bytes that removing these folders would free: files shared with others don't count."""
    seen: dict[int, tuple[int, int]] = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                status = os.lstat(os.path.join(parent, name))
                links, _ = seen.get(status.st_ino, (status.st_nlink, 0))
                seen[status.st_ino] = links - 1, min(status.st_size, status.st_blocks * 512)
    return sum(size for links, size in seen.values() if not links)
