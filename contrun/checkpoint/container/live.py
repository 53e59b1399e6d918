"""Commits the container of a running job. It is paused only after several tries without a pause."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from contrun.base.keepalive import Keepalive
from contrun.base.text import printable
from contrun.base.units import format_duration
from contrun.checkpoint.capture.snapshot import NotYet
from contrun.checkpoint.container import layer
from contrun.checkpoint.container.layer_state import LayerState
from contrun.checkpoint.container.pause import pausing
from contrun.checkpoint.saves.readiness import CHANGING
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.docker import commits, engine
from contrun.runtime.docker.replica import replica
from contrun.runtime.job import Job
from contrun.store.writer import Writer

TRIES = 3
_NOTICEABLE_PAUSE = 5


class Spoiled(NotYet):
    """A try gave no sound commit. The next should wait for a quiet moment, as the first did."""

    afresh = True

    def __init__(self, path: str, why: str) -> None:
        super().__init__(path, why, excludable=False)


class LiveCommitter:
    def __init__(self, writer: Writer, job: Job) -> None:
        self._writer, self._run, self._job = writer, writer.run, job
        self._container = job.attempt.container or ""
        self._failed = self._torn = 0
        self._why = ""

    def commit(
        self, checkpoint: str, state: LayerState, scratch: Path, keepalive: Keepalive
    ) -> dict[str, Any]:
        """What to note in the checkpoint's entry. Raises Spoiled."""
        suspects = set(state.busy)
        if state.found.listing is not None and self._failed < TRIES:
            detail = self._try_unpaused(checkpoint, state, keepalive)
        else:
            why = "its files can't be looked at" if state.found.listing is None else self._why
            detail = self._paused(checkpoint, why, keepalive)
            suspects |= self._changed_since(state)
        if saves := layer.saves_among(suspects):
            self._refuse_torn(detail, state, saves, scratch, keepalive)
            detail["unsettled"] = True
        # A job that needed the pause will likely need it again, and each try costs a copy.
        self._failed = TRIES - 1 if "pause_reason" in detail else 0
        self._warn_of_pause(detail)
        return detail

    def _try_unpaused(self, checkpoint: str, state: LayerState, keepalive: Keepalive) -> dict[str, Any]:
        try:
            try:
                return self._unpaused(checkpoint, state, keepalive) | {"pause": 0}
            except ContrunError as error:
                if isinstance(error, NoAnswer) or "no space left" in error.message:
                    raise
                raise Spoiled(
                    "the container", f"can't be read while the job runs: {error.message}"
                ) from error
        except Spoiled as spoiled:
            self._failed, self._why = self._failed + 1, printable(str(spoiled))
            raise

    def _unpaused(self, checkpoint: str, state: LayerState, keepalive: Keepalive) -> dict[str, Any]:
        if state.unverifiable:
            path = min(state.unverifiable)
            raise Spoiled(path, state.busy[path])
        # Podman gives the files that are put into a container other owners, and needs no replica.
        podman = engine.podman_version(engine.describe(self._run.record.engine)[1])
        if (state.at_work or self._failed) and not podman:
            with replica(self._run, self._container, state.found.changed, keepalive.beat) as (twin, copied):
                self._require_unchanged(state, copied)
                return self._commit(twin, checkpoint, keepalive)
        detail = self._commit(self._container, checkpoint, keepalive)
        try:
            self._require_unchanged(state, None)
        except Exception:
            commits.discard(self._run, detail["tag"])
            raise
        return detail

    def _require_unchanged(self, state: LayerState, copied: Collection[str] | None) -> None:
        if disturbed := state.disturbed(layer.look(self._job), copied):
            raise Spoiled(min(disturbed), CHANGING)

    def _commit(
        self, container: str, checkpoint: str, keepalive: Keepalive, pause: bool = False
    ) -> dict[str, Any]:
        keepalive.beat(engine.LONGEST)
        return commits.commit(self._run, container, checkpoint, self._writer.state.image, pause)

    def _paused(self, checkpoint: str, why: str, keepalive: Keepalive) -> dict[str, Any]:
        began = time.monotonic()
        with pausing(self._job, keepalive):
            detail = self._commit(self._container, checkpoint, keepalive, pause=True)
        return detail | {"pause": round(time.monotonic() - began, 2), "pause_reason": why}

    def _changed_since(self, state: LayerState) -> set[str]:
        with suppress(ContrunError):
            return state.disturbed(layer.look(self._job), None)
        return set(state.marks)

    def _refuse_torn(
        self, detail: dict[str, Any], state: LayerState, saves: list[str], scratch: Path, keepalive: Keepalive
    ) -> None:
        """Check the image's copy of the saves that were at work. Some are never whole, so this gives in."""
        written = {*state.found.written, *saves}
        with commits.opened(self._run, detail["image"]) as container:
            faults = layer.torn(self._run, container, written, scratch, keepalive)[0]
        torn = sorted(faults.keys() & saves)
        self._torn = self._torn + 1 if torn else 0
        if 0 < self._torn <= TRIES:
            commits.discard(self._run, detail["tag"])
            raise Spoiled(torn[0], faults[torn[0]])

    def _warn_of_pause(self, detail: dict[str, Any]) -> None:
        settings, text = self._run.spec.checkpoint, None
        if settings is not None and detail["pause"] >= max(_NOTICEABLE_PAUSE, settings.every / 50):
            length, why = format_duration(detail["pause"]), detail["pause_reason"]
            text = f"a commit paused the job for {length}, as {why}; `checkpoint.paths` takes no pause"
        self._writer.warn("checkpoint-pause", text)
