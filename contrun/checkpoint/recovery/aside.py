"""The one way in which a job's file leaves its place: journalled first, and into a folder beside it."""

import os
import posixpath
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from contrun.base.keepalive import Keepalive
from contrun.base.tree import ASIDE, Listing, Tree, is_under
from contrun.checkpoint.recovery.grounds import Damage, Experiment, Move, label
from contrun.store.outcome import MovedFile

Record = Callable[[list[MovedFile], list[str]], None]
"""Journals the files that are about to move, and the paths that a checkpoint is about to fill."""


def trespasses(tree: Tree, listing: Listing, moves: Mapping[str, Move]) -> list[str]:
    """The sound files among `moves` that lie in a volume or live folder, where only their owner decides."""
    return sorted(
        path
        for path, move in moves.items()
        if isinstance(move.grounds, Experiment) and not tree.owns(path) and listing[path].kind != "folder"
    )


class Aside:
    """Displaced files stay on their own file system, so that moving them copies nothing."""

    def __init__(self, tree: Tree, name: str, keepalive: Keepalive, record: Record) -> None:
        self.tree, self.name, self.keepalive, self._record = tree, name, keepalive, record

    def folder(self, path: str) -> str:
        return posixpath.join(self.tree.mount_of(path), ASIDE, self.name)

    def incoming(self, path: str, number: int | str) -> str:
        return posixpath.join(self.folder(path) + ".incoming", str(number))

    def move(
        self, listing: Listing, moves: Mapping[str, Move], added: Collection[str] = (), linked: bool = False
    ) -> None:
        """Files and links move. A folder among `moves` is removed if that has left it empty.

        With `linked` each also keeps its place, for a caller that replaces it in one step.
        """
        if forbidden := trespasses(self.tree, listing, moves):
            raise ValueError(f"nothing entitles contrun to move {forbidden[0]}")
        files = [
            MovedFile(path, self._place_for(path), move.reason, label(move.grounds))
            for path, move in sorted(moves.items())
            if listing[path].kind != "folder"
        ]
        if files or added:
            self._record(files, sorted(added))
        # The damaged file goes last, so that what a kill leaves of its save is still seen to be damaged.
        for one in sorted(files, key=lambda one: isinstance(moves[one.path].grounds, Damage)):
            self.keepalive.beat()
            if not (linked and self._link(one.path, one.to)):
                rename(self.tree, one.path, one.to)
        for path in sorted(moves, reverse=True):
            if listing[path].kind == "folder" and path not in self.tree.roots:
                self._remove_if_empty(path)

    def _place_for(self, path: str) -> str:
        self.keepalive.beat()
        place = posixpath.join(self.folder(path), posixpath.relpath(path, self.tree.mount_of(path)))
        if any(is_under(place, root) for root in self.tree.roots):
            place += ".aside"  # or a job that searches its folder for *.ckpt would find it again
        while self.tree.entry(place):
            place += "~"
        return place

    def _link(self, path: str, place: str) -> bool:
        with self.tree.parent(path) as (old, name), self.tree.parent(place, create=True) as (new, new_name):
            try:
                os.link(name, new_name, src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False)
            except OSError:
                return False
            os.fsync(new)
            return True

    def _remove_if_empty(self, path: str) -> None:
        with suppress(OSError), self.tree.parent(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)
            os.fsync(folder)

    def tidy(self) -> None:
        """Remove the copies that an interrupted restore had made ready. They are contrun's own."""
        for root in self.tree.roots:
            with suppress(OSError), self.tree.parent(self.incoming(root, 0)) as (folder, _):
                for name in os.listdir(folder):
                    os.unlink(name, dir_fd=folder)
            self._remove_if_empty(self.folder(root) + ".incoming")
            self._remove_if_empty(posixpath.dirname(self.folder(root)))


def rename(tree: Tree, source: str, target: str) -> None:
    with tree.parent(source) as (old, name), tree.parent(target, create=True) as (new, new_name):
        os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)
        os.fsync(new)
        os.fsync(old)
