"""Puts a checkpoint's files back. Nothing of the user's is deleted, and any step may be done again."""

import errno
import os
import posixpath
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from contrun.checkpoint import copying, names, room, soundness, tensorflow
from contrun.checkpoint.manifest import Damaged, Manifest, Stored, stored_tree
from contrun.checkpoint.paths import shown
from contrun.checkpoint.pulse import Pulse
from contrun.checkpoint.tree import ASIDE, Entry, Listing, Tree
from contrun.spec.layout import is_under
from contrun.units import format_size


class Aside:
    """Where displaced files go: a folder on their own file system, so that moving them copies nothing."""

    def __init__(self, tree: Tree, label: str, pulse: Pulse) -> None:
        self.tree, self.label, self.pulse = tree, label, pulse

    def folder(self, path: str) -> str:
        return posixpath.join(self.tree.mount_of(path), ASIDE, self.label)

    def incoming(self, path: str, number: int | str) -> str:
        return posixpath.join(self.folder(path) + ".incoming", str(number))

    def move(self, path: str, keep_original: bool = False) -> None:
        self.pulse.beat()
        point = self.tree.mount_of(path)
        place = posixpath.join(self.folder(path), posixpath.relpath(path, point))
        if any(is_under(place, root) for root in self.tree.roots):
            place += ".aside"  # or a job that searches its folder for *.ckpt would find it again
        while self.tree.entry(place):
            place += "~"
        with self.tree.parent(path) as (old, name), self.tree.parent(place, create=True) as (new, new_name):
            if keep_original:
                with suppress(OSError):
                    os.link(name, new_name, src_dir_fd=old, dst_dir_fd=new, follow_symlinks=False)
            if not self.tree.entry(place):
                os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)
            os.fsync(new)
            os.fsync(old)

    def move_all(self, listing: Listing, paths: Collection[str]) -> None:
        """Files and links move. A folder among `paths` is removed if that has left it empty."""
        for path in sorted(paths, reverse=True):
            if listing[path].kind != "folder":
                self.move(path)
            elif path not in self.tree.roots:
                self._remove_if_empty(path)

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


def put_back(
    folder: Path,
    manifest: Manifest,
    aside: Aside,
    listing: Listing,
    away: Collection[str],
    only: Collection[str] | None = None,
) -> None:
    """Move `away` aside and fill in what is then missing, or just the paths in `only`.

    Every copy is made and checked first, so a Damaged checkpoint or a full disk leaves the live files alone.
    """
    tree = aside.tree
    needed = {
        path: stored
        for path, stored in manifest.files.items()
        if (path not in listing or path in away) and (only is None or path in only)
        if any(is_under(path, root) for root in tree.roots) and (path in away or not tree.entry(path))
    }
    aside.tidy()
    _require_room(tree, needed)
    try:
        ready = {path: aside.incoming(path, number) for number, path in enumerate(needed)}
        for path, stored in needed.items():
            if stored.entry.kind != "folder":
                extract(folder, path, stored, tree, ready[path], aside.pulse)
        aside.move_all(listing, away)
        for path, stored in needed.items():
            aside.pulse.beat()
            if stored.entry.kind == "folder":
                extract(folder, path, stored, tree, path, aside.pulse)
            else:
                _rename(tree, ready[path], path)
    finally:
        aside.pulse.beat()
        aside.tidy()


def _require_room(tree: Tree, needed: Mapping[str, Stored]) -> None:
    for point in {tree.mount_of(path) for path in needed}:
        size = sum(one.entry.size for path, one in needed.items() if tree.mount_of(path) == point)
        disk = os.statvfs(tree.mounts[point])
        if (missing := size - disk.f_bavail * disk.f_frsize) > 0:
            raise room.NoRoom(
                f"restoring needs {format_size(size)} in {tree.mounts[point]}",
                f"free {format_size(missing)} there",
                missing,
            )


def _rename(tree: Tree, source: str, target: str) -> None:
    with tree.parent(source) as (old, name), tree.parent(target, create=True) as (new, new_name):
        os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)
        os.fsync(new)


def extract(folder: Path, path: str, stored: Stored, tree: Tree, target: str, pulse: Pulse) -> None:
    """Make `target` in `tree` a checked copy of the checkpoint's `path`, with its mode and time."""
    pulse.beat()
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
            _copy_checked(folder, path, stored, copy, pulse)
            os.fchmod(copy, entry.mode & 0o777)
            os.utime(copy, ns=(entry.modified, entry.modified))
            os.fsync(copy)
        except BaseException:
            os.unlink(name, dir_fd=parent)
            raise
        finally:
            os.close(copy)


def _copy_checked(folder: Path, path: str, stored: Stored, target: int | None, pulse: Pulse) -> None:
    size = stored.entry.size
    try:
        with stored_tree(folder).open(path) as file:
            if target is None:
                found = copying.digest(file.fileno(), size, pulse.beat)
            else:
                found = copying.copy(file.fileno(), target, size, pulse.beat)
    except EOFError:
        found = None
    except OSError as error:
        if not isinstance(error, FileNotFoundError | NotADirectoryError) and error.errno != errno.ELOOP:
            raise
        found = None
    if found != stored.sha256:
        raise Damaged(f"the stored copy of {shown(path)} in checkpoint {folder.name} fails its hash")


def verify(folder: Path, pulse: Pulse) -> None:
    """Raise Damaged unless every stored file has the hash in the manifest."""
    for path, stored in Manifest.read(folder).files.items():
        if stored.entry.kind == "file":
            _copy_checked(folder, path, stored, None, pulse)


def mend_pointers(
    aside: Aside,
    listing: Listing,
    on_host: bool,
    expected: Collection[str] = (),
    keep: bool = True,
    lost: Collection[str | None] = (),
) -> list[str]:
    """Point each of TensorFlow's `checkpoint` files at a save that is there, and return those changed.

    `on_host` is for a job that sees the host's paths. `expected` are pointers to write even if missing.
    With `keep`, the old text goes aside. So does a pointer whose only save is among those `lost`.
    """
    tree, mended = aside.tree, []
    for pointer in sorted({path for path in (*listing, *expected) if names.is_pointer(path)}):
        folder, present = posixpath.dirname(pointer), pointer in listing
        saves = soundness.tensorflow_saves(listing, folder)
        if listing[pointer].kind != "file" if present else not saves:
            continue
        text = b""
        if present:
            with tree.open(pointer) as file:
                text = file.read(1 << 20)
        new = tensorflow.mended_pointer(text, tree.host_path(folder) if on_host else folder, saves)
        if not saves and f"{folder}/{posixpath.basename(tensorflow.pointer_target(text) or '')}" in lost:
            aside.move(pointer)
            mended.append(pointer)
        if new is None:
            continue
        ready = aside.incoming(pointer, "pointer")
        with tree.parent(ready, create=True) as (parent, name):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
            with open(os.open(name, flags, 0o644, dir_fd=parent), "wb") as out:
                out.write(new)
                out.flush()
                os.fsync(out.fileno())
        if present and keep:
            aside.move(pointer, keep_original=True)
        _rename(tree, ready, pointer)
        mended.append(pointer)
    aside.tidy()
    return mended


def mend_links(aside: Aside, listing: Listing, is_the_jobs: Callable[[Entry], bool]) -> list[str]:
    """Point a link such as `latest.pt`, whose save has gone, at the one before. Returns those changed."""
    tree, mended = aside.tree, []
    for link, entry in listing.items():
        if entry.kind != "link" or not is_the_jobs(entry) or names.is_best(link):
            continue
        if earlier := _earlier_save(tree, listing, link):
            ready = aside.incoming(link, "link")
            aside.tidy()
            with tree.parent(ready, create=True) as (parent, name):
                os.symlink(earlier, name, dir_fd=parent)
            aside.move(link, keep_original=True)
            _rename(tree, ready, link)
            mended.append(link)
    aside.tidy()
    return mended


def _earlier_save(tree: Tree, listing: Listing, link: str) -> str | None:
    """The new text for a link that names a missing save, later than all those that are there."""
    text = listing[link].target.rstrip("/")
    target = posixpath.normpath(posixpath.join(posixpath.dirname(link), text))
    for point, folder in tree.mounts.items():  # a host job writes the host's paths
        if is_under(target, folder) and not any(is_under(target, root) for root in tree.roots):
            target = point + target[len(folder) :]
    folder, name = posixpath.split(target)
    if target in listing or folder not in listing:
        return None
    alike = [
        path
        for path in listing
        if posixpath.dirname(path) == folder and names.series(posixpath.basename(path)) == names.series(name)
    ]
    newest = max(alike, key=names.natural, default=None)
    if newest is None or names.natural(newest) > names.natural(target):
        return None
    return posixpath.join(posixpath.dirname(text), posixpath.basename(newest))
