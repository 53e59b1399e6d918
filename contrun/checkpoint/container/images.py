"""A commit's image: in the engine, and as a file in its checkpoint where another engine may need it."""

from collections.abc import Callable
from pathlib import Path

from contrun.checkpoint.storage.catalog import folder_of
from contrun.checkpoint.storage.manifest import Damaged
from contrun.runtime.docker import commits
from contrun.runtime.docker.images import transfer
from contrun.store.durable import replacing
from contrun.store.outcome import CheckpointEntry
from contrun.store.run import Run


def image_file(run: Run, checkpoint: str) -> Path:
    return folder_of(run, checkpoint) / "image.tar"


def ensure_image(run: Run, entry: CheckpointEntry) -> str:
    if found := commits.find(run, entry, image_file(run, entry.id)):
        return found
    raise Damaged(f"the image of checkpoint {entry.id} has been removed from the Docker engine")


def save_image(run: Run, entry: CheckpointEntry, path: Path, step: Callable[[], None] = lambda: None) -> None:
    """`step` is called as it goes."""
    with replacing(path, 0o600) as file:
        for chunk in transfer.saved(run.record.engine, ensure_image(run, entry)):
            step()
            file.write(chunk)
