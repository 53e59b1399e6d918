"""What a restore would do to the live files. It changes nothing, so `resume --from` can show it first."""

from collections.abc import Collection
from dataclasses import dataclass

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Tree, is_under
from contrun.checkpoint.recovery import authorship, comparison
from contrun.checkpoint.recovery.grounds import Consent, Experiment, Move
from contrun.checkpoint.saves import integrity
from contrun.checkpoint.storage.manifest import Manifest
from contrun.code import file_names
from contrun.code.thaw import is_as_frozen
from contrun.spec.model import WORK
from contrun.store.run import Run
from contrun.store.state import RunState


@dataclass(frozen=True)
class Plan:
    moves: dict[str, Move]
    wanted: set[str]  # the checkpoint's paths to fill in where they are missing
    left_alone: list[str]  # newer than the checkpoint, but not this run's to move


class LiveFiles:
    """A run's checkpointed files between two attempts."""

    def __init__(self, run: Run, state: RunState, tree: Tree, keepalive: Keepalive) -> None:
        self.run, self.state, self.tree, self.keepalive = run, state, tree, keepalive
        self.last = ([one for one in state.attempts if one.started] or state.attempts)[-1]
        self.span = comparison.Span(state.attempts[0].created, self.last.ended or self.last.created)
        self.listing = tree.scan()

    def damage(self, newest: Manifest) -> integrity.Faults:
        """The files written since the run began that fail a format check, and that nobody is at work on."""
        cause = self.last.outcome.cause if self.last.outcome else None
        # A power cut can leave zeros in the middle of a file whose two ends reached the disk.
        thorough = cause in ("host_restart", "bad_checkpoint")
        inputs = {path for path, entry in self.listing.items() if not self.span.wrote(entry)}
        checked = {path for path, one in newest.files.items() if one.entry == self.listing.get(path)}
        known = inputs if thorough else inputs | checked
        faults = integrity.faults(self.tree, self.listing, known, thorough, self.keepalive.beat)
        # In a shared folder, a file that only lacks its companion may be a neighbour's save in the making.
        unfinished = {path for path in integrity.missing_companions(self.listing) if not self.tree.owns(path)}
        suspects = faults.keys() - inputs - unfinished
        return {
            path: faults[path] for path in suspects - authorship.at_work(self.tree, self.listing, suspects)
        }

    def plan(self, manifest: Manifest, grounds: Experiment | Consent, faults: integrity.Faults) -> Plan:
        displaced = comparison.displaced(self.listing, manifest, self.span, self._new_code())
        missing = {path: one.entry for path, one in manifest.files.items() if path not in self.listing}
        # Inputs from before the run are missing where it was imported, and are put back like its own files.
        since = [(path, entry) for path, entry in missing.items() if self.span.wrote(entry)]
        others = authorship.strangers(self.run, self.state, self.tree, [*self.listing.items(), *since])
        others |= {path for path in displaced if not self.tree.owns(path) and _is_settings(path)}
        shared = [path for path in displaced.keys() - others if not self.tree.owns(path)]
        others |= authorship.at_work(self.tree, self.listing, shared)
        if isinstance(grounds, Experiment):  # an empty folder may be one that a neighbour has just made
            others |= {path for path in shared if not self.is_file(path)}
        moves = {path: Move(why, grounds) for path, why in displaced.items() if path not in others}
        return Plan(
            moves | {path: Move(damage, damage) for path, damage in faults.items()},
            (manifest.files.keys() - others) | faults.keys(),
            sorted(path for path in others & displaced.keys() - faults.keys() if self.is_file(path)),
        )

    def is_file(self, path: str) -> bool:
        return self.listing[path].kind != "folder"

    def has_newer(self, manifest: Manifest, but: Collection[str]) -> bool:
        """Whether anything but logs has been written since a checkpoint."""
        return any(
            self.is_file(path) and path not in but
            for path in comparison.displaced(self.listing, manifest, self.span, ())
        )

    def _new_code(self) -> set[str]:
        """The live files that `resume --code` laid, which no restore may take back."""
        code = self.run.frozen_code(self.state)
        if code is None or code == self.run.frozen_code():
            return set()
        return {
            path
            for path, entry in self.listing.items()
            if is_under(path, WORK) and not file_names.is_state(path) and is_as_frozen(code, path, entry)
        }


def _is_settings(path: str) -> bool:
    """Outside a save, such a file in a live folder is more likely the user's than the job's."""
    return file_names.is_input(path) and not file_names.is_state(path)
