"""Between attempts: leaves the job's files sound, by moving damage aside or by going back to a checkpoint."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from contrun.checkpoint import assessment, commits, names, restore, retention, shelf, soundness
from contrun.checkpoint.manifest import Damaged, Manifest
from contrun.checkpoint.pulse import Pulse
from contrun.checkpoint.tree import Tree
from contrun.code.thaw import is_as_frozen
from contrun.errors import ContrunError
from contrun.spec.layout import is_under
from contrun.spec.model import WORK
from contrun.store.durable import write_json
from contrun.store.state import CheckpointEntry
from contrun.store.writer import Writer


class Recovery:
    """A restore is journalled as `restoring` before any file moves, so a later supervisor finishes it."""

    def __init__(self, writer: Writer, tree: Tree, pulse: Pulse) -> None:
        self.writer, self.run, self.state = writer, writer.run, writer.state
        self.tree, self.pulse = tree, pulse
        self.number = len(self.state.attempts) + 1
        started = [one for one in self.state.attempts if one.started] or self.state.attempts
        self.last = started[-1]
        self.span = assessment.Span(self.state.attempts[0].created, self.last.ended or self.last.created)
        decision = self.state.attempts[-1].decision
        self.decided = decision.detail if decision else {}
        self.aside = restore.Aside(tree, f"{self.run.id}-{self.number}", pulse)
        self.listing = tree.scan()
        self.moved: dict[str, str] = {}  # and why
        self.image: str | None = None
        self.manifest = Manifest()  # of the checkpoint that was restored or started from

    def mend(self) -> CheckpointEntry | None:
        """The checkpoint that the files or the image now come from, if any."""
        target, chosen = self._target()
        source = None
        if target is None and self.run.spec.checkpoint and self.run.spec.checkpoint.commit:
            source = next(filter(self._has_image, self._candidates(None)), None)
            if source and source.detail.get("files") and not self._pairs_with_live_files(source):
                target = source
        newest = shelf.stored(self.run, self._newest_with_files())
        manifest = newest[1] if newest else Manifest()
        faults = self._faults(manifest)
        members = soundness.whole_saves(self.listing, faults, names.has_state_word)
        damaged = {
            path: faults.get(path, "belongs to a damaged save")
            for path in members
            if self.span.wrote(self.listing[path])
        }
        if target is None and assessment.needs_checkpoint(self.listing, damaged, manifest, self.span):
            target = self._newest_with_files()
        for entry in self._candidates(target) if target else ():
            try:
                self._restore(entry, damaged, faults.keys() & damaged)
                return entry
            except Damaged as error:
                self._pass_over(entry, error)
                if chosen:
                    raise ContrunError(
                        error.message, f"`contrun checkpoints {self.run.id}` lists the others"
                    ) from None
        self._replace(damaged, faults)
        return source

    def _target(self) -> tuple[CheckpointEntry | None, bool]:
        """The checkpoint to go back to, and whether the user chose it."""
        named = shelf.way_back(self.state)
        if named is None:
            return None, False
        if named.chosen:
            return shelf.find(self.run, self.state, named.reference), True
        if "resume_from" in self.decided and not self._has_begun(named.reference) and self._saves_edited():
            return None, False  # the user has put a save in place since the run failed
        return next((one for one in self.state.checkpoints if one.id == named.reference), None), False

    def _has_begun(self, checkpoint: str) -> bool:
        begun = self.state.latest("restoring")
        return begun is not None and (begun["number"], begun["id"]) == (self.number, checkpoint)

    def _saves_edited(self) -> bool:
        return any(
            names.is_state(path) and entry.kind != "folder" and self.span.edited_since(entry)
            for path, entry in self.listing.items()
        )

    def _new_code(self) -> set[str]:
        """The live files that `resume --code` laid, which no restore may take back."""
        code = self.run.frozen_code(self.state)
        if code is None or code == self.run.frozen_code():
            return set()
        return {
            path
            for path, entry in self.listing.items()
            if is_under(path, WORK) and not names.is_state(path) and is_as_frozen(code, path, entry)
        }

    def _candidates(self, first: CheckpointEntry | None) -> list[CheckpointEntry]:
        """`first` or the newest, and then the good ones before it."""
        listed = self.state.checkpoints
        end = next((index for index, one in enumerate(listed) if first and one.id == first.id), len(listed))
        return [*listed[end : end + 1], *filter(retention.is_good, reversed(listed[:end]))]

    def _newest_with_files(self) -> CheckpointEntry | None:
        return next((one for one in self._candidates(None) if one.detail.get("files")), None)

    def _pairs_with_live_files(self, entry: CheckpointEntry) -> bool:
        """Only the container as the job left it belongs with the files as the job left them."""
        if entry.attempt == self.last.number and entry.detail.get("trigger") in shelf.AT_REST:
            return True
        idle = self.state.latest("nothing_newer")
        return idle is not None and (idle["number"], idle.get("id")) == (self.last.number, entry.id)

    def _faults(self, newest: Manifest) -> soundness.Faults:
        cause = self.last.outcome.cause if self.last.outcome else None
        # A power cut can leave zeros in the middle of a file whose two ends reached the disk.
        thorough = cause in ("host_restart", "bad_checkpoint")
        known = {
            path
            for path, entry in self.listing.items()
            if not self.span.wrote(entry)
            or (not thorough and path in newest.files and newest.files[path].entry == entry)
        }
        faults = soundness.faults(self.tree, self.listing, known, thorough, self.pulse.beat)
        if cause != "completed":
            unfinished = soundness.unfinished_saves(self.listing)
            faults |= {path: why for path, why in unfinished.items() if path not in known}
            faults |= assessment.half_saved(self.listing, newest, self.span)
        return faults

    def _pass_over(self, entry: CheckpointEntry, error: Damaged) -> None:
        shelf.amend(self.writer, entry, bad=error.message)
        self.writer.warn("checkpoint-damaged", error.message)

    def _has_image(self, entry: CheckpointEntry) -> bool:
        if entry.kind != "commit":
            return False
        try:
            self._use_image(entry, Manifest.read(shelf.folder_of(self.run, entry.id)))
        except Damaged as error:
            self._pass_over(entry, error)
            return False
        return True

    def _use_image(self, entry: CheckpointEntry, manifest: Manifest) -> None:
        self.pulse.beat(commits.LONGEST)
        image = commits.ensure_image(self.run, entry)
        if commits.is_too_deep(self.run, image):
            flat = commits.flatten(self.run, image, entry.id)
            shelf.amend(self.writer, entry, **flat)
            image = flat["image"]
        folder = self.run.attempt_folder(self.number)
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / shelf.INHERITED, manifest.committed)
        self.image, self.manifest = image, manifest

    def _restore(self, entry: CheckpointEntry, damaged: Mapping[str, str], torn: Collection[str]) -> None:
        folder = shelf.folder_of(self.run, entry.id)
        manifest = Manifest.read(folder)
        if entry.kind == "commit":
            self._use_image(entry, manifest)
        if not self._has_begun(entry.id):
            self.writer.record("restoring", number=self.number, id=entry.id)
        if manifest.files:
            away = assessment.displaced(self.listing, manifest, torn, self.span, self._new_code())
            restore.put_back(folder, manifest, self.aside, self.listing, away)
            self.moved = {path: damaged.get(path, why) for path, why in away.items()}
        self.manifest = manifest
        shelf.amend(self.writer, entry, bad=None, furthest=None)
        place = [one.id for one in self.state.checkpoints].index(entry.id)
        for newer in filter(retention.is_good, self.state.checkpoints[place + 1 :]):
            furthest = newer.id == self.decided.get("newest") or None
            shelf.amend(self.writer, newer, bad=f"the run went back to {entry.id}", furthest=furthest)

    def _replace(self, damaged: Mapping[str, str], faults: Collection[str]) -> None:
        """Move damaged saves aside, and bring back those that the newest checkpoint has whole."""
        self.moved = dict(damaged)
        # The torn file goes last, so that what a kill leaves of its save is still seen to be damaged.
        mates = {path for path in damaged if path not in faults and self.listing[path].kind != "folder"}
        self.aside.move_all(self.listing, mates)
        listing = {path: entry for path, entry in self.listing.items() if path not in mates}
        rest = damaged.keys() - mates
        newest = shelf.stored(self.run, self._newest_with_files())
        if newest and damaged:
            with suppress(Damaged):
                restore.put_back(
                    *newest, self.aside, listing, rest, assessment.replacements(damaged, newest[1])
                )
                return
        self.aside.move_all(listing, rest)
