"""The commit's share of a checkpoint: whether the container is ready, and an image without torn saves."""

import time
from contextlib import suppress
from typing import Any

from contrun.base.tree import ASIDE
from contrun.checkpoint.capture.snapshot import Draft, NotYet
from contrun.checkpoint.container import layer
from contrun.checkpoint.container.layer_state import LayerState
from contrun.checkpoint.container.live import LiveCommitter
from contrun.checkpoint.saves import integrity, open_files, readiness
from contrun.checkpoint.saves.readiness import Settling
from contrun.checkpoint.storage import catalog
from contrun.code import file_names
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.docker import commits, engine
from contrun.runtime.job import Job
from contrun.store import events
from contrun.store.durable import read_json
from contrun.store.outcome import MovedFile
from contrun.store.writer import Writer


class Committer:
    def __init__(self, writer: Writer, job: Job, settling: Settling | None) -> None:
        """`settling` is None once the job has ended."""
        self._writer, self._job, self._settling = writer, job, settling
        self._live = LiveCommitter(writer, job)

    def look(self, patient: bool) -> LayerState:
        """Raises NotYet while it is worth waiting for the files."""
        if self._settling is None:
            return LayerState(layer.changes(self._job))
        found = layer.look(self._job)
        if found.listing is None:
            return LayerState(found, unsettled=True)
        listing = {
            path: one
            for path, one in found.listing.items()
            if one.kind != "folder" and not file_names.is_log(path)
        }
        writing = open_files.open_for_writing(self._job, listing)
        unrest = self._settling.look(listing, writing, time.monotonic(), time.time())
        for path, why in sorted(unrest.busy.items()):
            if (patient and path not in unrest.restless) or (path in writing and file_names.is_weights(path)):
                raise NotYet(path, why, excludable=False)
        # A commit can't leave a file out, so it is taken all the same, and displaces no better one.
        saves = {path: listing[path] for path in layer.saves_among(listing)}
        unsettled = bool((saves or listing).keys() & unrest.busy)
        with suppress(PermissionError):
            unsettled = unsettled or bool(found.tree and integrity.faults(found.tree, saves))
        times = {path: min(entry.changed / 1e9, time.time()) for path, entry in (saves or listing).items()}
        # Where no file is known for a save, any may be the job's state.
        bystanders = readiness.select(listing, unrest, {}).bystanders if saves else frozenset()
        bystanders = frozenset(path for path in bystanders if not file_names.is_pointer(path))
        busy = {path: why for path, why in unrest.busy.items() if path not in bystanders}
        return LayerState(found, times, unsettled, busy, frozenset(map(file_names.series, bystanders)))

    def commit(
        self, draft: Draft, checkpoint: str, state: LayerState, killed: bool
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """What to note in the checkpoint's entry, and the job's files that the image holds."""
        run, attempt = self._writer.run, self._job.attempt
        container, scratch = attempt.container or "", draft.folder / "checked"
        if self._settling:
            detail = self._live.commit(checkpoint, state, scratch, draft.keepalive)
        else:
            draft.keepalive.beat(engine.LONGEST)
            detail = commits.commit(run, container, checkpoint, self._writer.state.image)
        deleted = tuple(f"{path}/" for path, mark in state.marks.items() if not mark)
        inherited = read_json(run.attempt_folder(attempt.number) / catalog.INHERITED) or ()
        files = {path: layer.EARLIER for path in inherited if not path.startswith(deleted)} | dict(
            state.marks
        )
        faults, members = integrity.Faults(), set[str]()
        if killed:
            with suppress(ContrunError, OSError):
                written = [path for path, mark in state.marks.items() if mark]
                faults, members = layer.torn(run, container, written, scratch, draft.keepalive)
        if faults:
            draft.keepalive.beat(engine.LONGEST)
            if mended := self._without(detail["image"], checkpoint, faults, members):
                return detail | {key: mended[key] for key in ("image", "tag")}, files | dict.fromkeys(
                    members, ""
                )
            detail["bad"] = f"{min(faults)} {faults[min(faults)]}"
        return detail, files

    def _without(
        self, image: str, checkpoint: str, faults: integrity.Faults, members: set[str]
    ) -> dict[str, Any] | None:
        """The image with a torn save moved aside. None if that overwrote one that an earlier commit has."""
        overwritten = not all(file_names.save_of(one).numbered for one in faults)
        if not (overwritten and catalog.newest_good(self._writer.state)):
            run, number = self._writer.run, self._job.attempt.number + 1
            folder = f"/{ASIDE}/{run.id}-{number}"
            with suppress(NoAnswer):
                if mended := commits.rewritten(run, image, checkpoint, layer.moving_aside(members, folder)):
                    files = [
                        MovedFile(
                            path, folder + path, faults.get(path, "belongs to a damaged save"), "commit"
                        )
                        for path in sorted(members)
                    ]
                    self._writer.record(events.Moved(number, files, added=[]))
                    return mended
        return None
