"""Puts a checkpoint's files back. Nothing of the user's is deleted, and any step may be done again."""

import errno
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from contrun.base import copying
from contrun.base.keepalive import Keepalive
from contrun.base.tree import Listing, Tree, is_under
from contrun.base.units import format_size
from contrun.checkpoint.paths import shown
from contrun.checkpoint.recovery.aside import Aside, rename
from contrun.checkpoint.recovery.grounds import Move
from contrun.checkpoint.storage import disk_space
from contrun.checkpoint.storage.manifest import Damaged, Manifest, Stored, stored_tree


def put_back(
    folder: Path,
    manifest: Manifest,
    aside: Aside,
    listing: Listing,
    away: Mapping[str, Move],
    wanted: Collection[str],
) -> None:
    """Move `away` aside, and fill in those of the checkpoint's `wanted` paths that are then missing.

    Every copy is made and checked first, so a Damaged checkpoint or a full disk leaves the live files alone.
    """
    tree = aside.tree
    needed = {
        path: stored
        for path, stored in manifest.files.items()
        if (path not in listing or path in away) and path in wanted
        if any(is_under(path, root) for root in tree.roots) and (path in away or not tree.entry(path))
    }
    aside.tidy()
    _require_room(folder, tree, needed)
    try:
        files = [path for path, stored in needed.items() if stored.entry.kind != "folder"]
        ready = {path: aside.incoming(path, number) for number, path in enumerate(files)}
        for path in files:
            extract(folder, path, needed[path], tree, ready[path], aside.keepalive)
        aside.move(listing, away, [path for path in files if path not in away])
        for path, stored in needed.items():
            aside.keepalive.beat()
            if path in ready:
                rename(tree, ready[path], path)
            else:
                extract(folder, path, stored, tree, path, aside.keepalive)
    finally:
        aside.keepalive.beat()
        aside.tidy()


def _require_room(folder: Path, tree: Tree, needed: Mapping[str, Stored]) -> None:
    for point in {tree.mount_of(path) for path in needed}:
        here = {path: one.entry for path, one in needed.items() if tree.mount_of(path) == point}
        size = sum(disk_space.allocated(stored_tree(folder), here).values())
        disk = os.statvfs(tree.mounts[point])
        if (missing := size - disk.f_bavail * disk.f_frsize) > 0:
            raise disk_space.NoSpace(
                f"restoring needs {format_size(size)} in {tree.mounts[point]}",
                f"free {format_size(missing)} there",
                missing,
            )


def extract(folder: Path, path: str, stored: Stored, tree: Tree, target: str, keepalive: Keepalive) -> None:
    """Make `target` in `tree` a checked copy of the checkpoint's `path`, with its mode and time."""
    keepalive.beat()
    entry = stored.entry
    with tree.parent(target, create=True) as (parent, name):
        if entry.kind == "folder":
            with suppress(FileExistsError):
                os.mkdir(name, entry.mode | 0o700, dir_fd=parent)
            return
        if entry.kind == "link":
            os.symlink(entry.target, name, dir_fd=parent)
            return
        copy = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            _copy_checked(folder, path, stored, copy, keepalive)
            os.fchmod(copy, entry.mode & 0o777)
            os.utime(copy, ns=(entry.modified, entry.modified))
            os.fsync(copy)
        except BaseException:
            os.unlink(name, dir_fd=parent)
            raise
        finally:
            os.close(copy)


def _copy_checked(folder: Path, path: str, stored: Stored, target: int | None, keepalive: Keepalive) -> None:
    size = stored.entry.size
    try:
        with stored_tree(folder).open(path) as file:
            if target is None:
                found = copying.digest(file.fileno(), size, keepalive.beat)
            else:
                found = copying.copy(file.fileno(), target, size, keepalive.beat)
    except EOFError:
        found = None
    except OSError as error:
        if not isinstance(error, FileNotFoundError | NotADirectoryError) and error.errno != errno.ELOOP:
            raise
        found = None
    if found != stored.sha256:
        raise Damaged(f"the stored copy of {shown(path)} in checkpoint {folder.name} fails its hash")


def verify(folder: Path, keepalive: Keepalive) -> None:
    """Raise Damaged unless every stored file has the hash in the manifest."""
    for path, stored in Manifest.read(folder).files.items():
        if stored.entry.kind == "file":
            _copy_checked(folder, path, stored, None, keepalive)
