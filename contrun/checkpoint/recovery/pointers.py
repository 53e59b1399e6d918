"""Files that only name a save: TensorFlow's `checkpoint`, and links such as `latest.pt`."""

import os
import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from contrun.base.tree import Listing, Tree, is_under
from contrun.checkpoint.recovery.aside import rename
from contrun.checkpoint.recovery.grounds import Damage
from contrun.checkpoint.saves import integrity, tensorflow
from contrun.code import file_names


@dataclass(frozen=True)
class Repair:
    path: str
    damage: Damage | None  # None for a pointer that is missing
    text: bytes | None  # of the file or link to put in its place; None if there is no save to name
    link: bool = False


def of_tensorflow(
    tree: Tree, listing: Listing, on_host: bool, expected: Collection[str] = (), lost: Collection[str] = ()
) -> list[Repair]:
    """`on_host` is for a job that sees the host's paths. `expected` are pointers to write even if missing.

    A pointer whose only save was among the files `lost` has nothing left to name.
    """
    repairs, gone = [], set(map(tensorflow.prefix, lost))
    for pointer in sorted({path for path in (*listing, *expected) if file_names.is_pointer(path)}):
        folder, present = posixpath.dirname(pointer), pointer in listing
        saves = integrity.tensorflow_saves(listing, folder)
        if listing[pointer].kind != "file" if present else not saves:
            continue
        text = b""
        if present:
            with tree.open(pointer) as file:
                text = file.read(1 << 20)
        named = posixpath.basename(tensorflow.pointer_target(text) or "")
        new = tensorflow.mended_pointer(text, tree.host_path(folder) if on_host else folder, saves)
        if new is not None or (not saves and f"{folder}/{named}" in gone):
            repairs.append(Repair(pointer, integrity.pointer_damage(named) if present else None, new))
    return repairs


def of_links(tree: Tree, listing: Listing, lost: Collection[str]) -> list[Repair]:
    """A link whose save was among the files `lost` is pointed at the save before."""
    repairs = []
    for link, entry in listing.items():
        if entry.kind != "link" or file_names.is_best(link):
            continue
        text, target = entry.target.rstrip("/"), _target(tree, link, entry.target)
        if target in listing or not any(is_under(path, target) for path in lost):
            continue
        folder, name = posixpath.split(target)
        alike = (path for path in listing if posixpath.dirname(path) == folder)
        alike = (
            path for path in alike if file_names.series(posixpath.basename(path)) == file_names.series(name)
        )
        newest = max(alike, key=file_names.natural, default=None)
        if newest and file_names.natural(newest) < file_names.natural(target):
            earlier = posixpath.join(posixpath.dirname(text), posixpath.basename(newest))
            repairs.append(Repair(link, integrity.pointer_damage(name), os.fsencode(earlier), link=True))
    return repairs


def _target(tree: Tree, link: str, text: str) -> str:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(link), text))
    for point, folder in tree.mounts.items():  # a host job writes the host's paths
        if is_under(target, folder) and not any(is_under(target, root) for root in tree.roots):
            target = point + target[len(folder) :]
    return target


def put_in_place(tree: Tree, repair: Repair, ready: str) -> None:
    """Make the new file or link at `ready`, and rename it over the old in one step."""
    if repair.text is None:
        return
    with tree.parent(ready, create=True) as (parent, name):
        if repair.link:
            os.symlink(repair.text, os.fsencode(name), dir_fd=parent)
        else:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent), "wb") as out:
                out.write(repair.text)
                out.flush()
                os.fsync(out.fileno())
    rename(tree, ready, repair.path)
