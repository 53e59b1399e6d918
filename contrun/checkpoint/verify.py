"""Whether stored checkpoints are still what their manifests say."""

from collections.abc import Sequence
from functools import partial

from contrun.checkpoint import commits, restore, shelf
from contrun.checkpoint.manifest import Damaged
from contrun.checkpoint.pulse import while_moving
from contrun.store.run import Run
from contrun.store.state import CheckpointEntry


def problems(run: Run, entries: Sequence[CheckpointEntry]) -> list[str]:
    found = {}
    for entry in entries:
        try:
            while_moving("reading a checkpoint", partial(restore.verify, shelf.folder_of(run, entry.id)))
            if entry.kind == "commit" and not commits.image_file(run, entry.id).exists():
                commits.ensure_image(run, entry)
        except Damaged as error:
            found[entry.id] = error.message
    # One that was rotated out while it was being read is no damage.
    return [found[entry.id] for entry in run.state().checkpoints if entry.id in found]
