"""Whether stored checkpoints are still what their manifests say."""

from collections.abc import Sequence
from functools import partial

from contrun.base.keepalive import while_moving
from contrun.checkpoint.container import images
from contrun.checkpoint.recovery import restore
from contrun.checkpoint.storage import catalog
from contrun.checkpoint.storage.manifest import Damaged
from contrun.store.outcome import CheckpointEntry
from contrun.store.run import Run


def problems(run: Run, entries: Sequence[CheckpointEntry]) -> list[str]:
    found = {}
    for entry in entries:
        try:
            while_moving("reading a checkpoint", partial(restore.verify, catalog.folder_of(run, entry.id)))
            if entry.kind == "commit" and not images.image_file(run, entry.id).exists():
                images.ensure_image(run, entry)
        except Damaged as error:
            found[entry.id] = error.message
    # One that was rotated out while it was being read is no damage.
    return [found[entry.id] for entry in run.state().checkpoints if entry.id in found]
