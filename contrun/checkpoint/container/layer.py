"""The files that a job has written inside its container, which only a commit keeps."""

import io
import os
import posixpath
import shutil
import stat
import tarfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from contrun.base import copying
from contrun.base.keepalive import Keepalive
from contrun.base.streams import Chunks
from contrun.base.tree import ASIDE, Entry, Listing, Tree, is_under
from contrun.checkpoint.saves import integrity
from contrun.code import file_names
from contrun.runtime.changes import is_housekeeping
from contrun.runtime.docker import commits, files
from contrun.runtime.job import Job
from contrun.store.durable import remove_tree
from contrun.store.run import Run

UNKNOWN = "?"  # the mark of a file that can't be looked at
EARLIER = "earlier"  # and of one that an earlier attempt wrote

_ENGINES_OWN = ("/dev", "/proc", "/sys", "/sbin/docker-init", "/usr/sbin/docker-init")
_MOST_CHECKED = 200


@dataclass(frozen=True)
class Layer:
    written: tuple[str, ...]
    deleted: tuple[str, ...]
    listing: Listing | None = None  # None where the files can't be looked at
    tree: Tree | None = None  # None where they can't be opened
    marks: dict[str, str] = field(default_factory=dict)  # equal for a container that hasn't changed
    changed: dict[str, int] = field(default_factory=dict)  # all that a commit would hold, with its folders
    at: float = 0  # when the listing was complete


def changes(job: Job) -> Layer:
    """The engine names what was written since the start, but not when."""
    changed, points = files.changes(job.run.record.engine, job.attempt.container or "")
    outside = (*points, *_ENGINES_OWN)
    leaves = changed.keys() - map(posixpath.dirname, changed)
    changed = {
        path: kind for path, kind in changed.items() if not any(is_under(path, one) for one in outside)
    }
    own = sorted(path for path in leaves & changed.keys() if not is_under(path, f"/{ASIDE}"))
    written = tuple(path for path in own if changed[path] != files.DELETED)
    deleted = tuple(path for path in own if changed[path] == files.DELETED)
    marks = dict.fromkeys(written, UNKNOWN) | dict.fromkeys(deleted, "")
    return Layer(written, deleted, marks=marks, changed=changed)


def look(job: Job) -> Layer:
    """The changes of a running container, with the state of each file."""
    found, tree = changes(job), None
    listing: Listing | None = None
    if job.attempt.root:
        with suppress(OSError):
            root = Tree({"/": f"/proc/{job.attempt.root.pid}/root"}, ())
            os.listdir(root.mounts["/"])
            tree, listing = root, {path: entry for path in found.written if (entry := root.entry(path))}
    if listing is None:  # the job runs as another user
        listing = _listed_from_within(job, found.written)
    if listing is None:
        return found
    # The GPU driver's files are mounted over empty ones, and are older than the attempt.
    listing = {path: one for path, one in listing.items() if one.changed / 1e9 >= job.attempt.created - 1}
    marks = {path: f"{one.size} {one.changed}" for path, one in listing.items()}
    marks |= dict.fromkeys(found.deleted, "")
    return replace(found, written=tuple(listing), listing=listing, tree=tree, marks=marks, at=time.time())


def _listed_from_within(job: Job, paths: tuple[str, ...]) -> Listing | None:
    listing = {}
    for start in range(0, len(paths), 500):
        code, output = job.execute(["stat", "-c", "%f %s %Z %i %n", *paths[start : start + 500]], 60)
        if code > 1:
            return None
        for line in output.splitlines():
            with suppress(ValueError):
                mode, size, changed, inode, path = line.split(b" ", 4)
                moment = (int(changed) + 1) * 10**9  # whole seconds, so the latest that it can be
                kind = "folder" if stat.S_ISDIR(int(mode, 16)) else "file"
                listing[os.fsdecode(path)] = Entry(kind, int(size), 0, moment, moment, int(inode))  # type: ignore[arg-type]
    return listing


def saves_among(paths: Iterable[str]) -> list[str]:
    """Packages that the job installed hold many files that only look like saves."""
    return [
        path
        for path in paths
        if file_names.is_state(path) and not is_housekeeping(path) and not path.endswith(".py")
    ]


def torn(
    run: Run, container: str, written: Iterable[str], scratch: Path, keepalive: Keepalive
) -> tuple[integrity.Faults, set[str]]:
    """The damage in a container that isn't running, and all the files of those saves.

    The engine hands out such a container's files only as archives, so the saves are copied out to be checked.
    """
    steps = {
        path: int(save.tag) if (save := file_names.save_of(path)).numbered else None
        for path in saves_among(written)
    }
    newest = sorted({step for step in steps.values() if step is not None})[-3:]
    saves = [path for path, step in steps.items() if step is None or step in newest]
    if not saves or len(saves) > _MOST_CHECKED:
        return {}, set()
    scratch.mkdir(parents=True)
    tree = Tree({"/": str(scratch)}, ("/",))
    try:
        found = set()
        for path, size, chunks in files.archives(run.record.engine, container, saves, missing_ok=True):
            found.add(path)
            if size < shutil.disk_usage(scratch).free / 2:
                unpack(chunks, posixpath.dirname(path), {path}, tree, keepalive.beat)
        listing = tree.scan()
        if not found <= listing.keys():
            return {}, set()
        faults = integrity.faults(tree, listing, step=keepalive.beat)
        return faults, {*faults, *integrity.rest_of_saves(listing, faults)}
    finally:
        remove_tree(scratch)


def moving_aside(paths: Collection[str], folder: str) -> tuple[str, ...]:
    """A command that moves these under `folder`, for a helper container."""
    move = 'd=$0${p%/*}; mkdir -p "$d" && mv "$p" "$d"'
    return ("sh", "-c", f'for p; do [ -e "$p" ] || continue; {move} || exit; done', folder, *sorted(paths))


def copy_out(run: Run, image: str, paths: Collection[str], tree: Tree, keepalive: Keepalive) -> None:
    """Copy these files of an image to the same paths in `tree`."""
    with commits.opened(run, image) as container:
        unpack(files.whole(run.record.engine, container), "/", paths, tree, keepalive.beat)


def _stepping(chunks: Iterable[bytes], step: Callable[[], None]) -> Iterator[bytes]:
    step()
    for chunk in chunks:
        step()
        yield chunk


def unpack(
    chunks: Iterable[bytes], base: str, paths: Collection[str] | None, tree: Tree, step: Callable[[], None]
) -> None:
    """Write these `paths` of the engine's archive of a file in `base`, or all that it holds, into `tree`."""
    stream = io.BufferedReader(Chunks(_stepping(chunks, step)))
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            path = posixpath.normpath(posixpath.join(base, member.name))
            if paths is None or path in paths:
                with tree.parent(path, create=True) as (folder, name), suppress(FileExistsError):
                    if member.islnk():
                        first = posixpath.normpath(posixpath.join(base, member.linkname))
                        with tree.parent(first) as (other, old):
                            os.link(old, name, src_dir_fd=other, dst_dir_fd=folder, follow_symlinks=False)
                    else:
                        _write(archive, member, folder, name)


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: int, name: str) -> None:
    if member.isdir():
        os.mkdir(name, dir_fd=folder)
    elif member.issym():
        os.symlink(member.linkname, name, dir_fd=folder)
    elif content := archive.extractfile(member):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        file = os.open(name, flags, member.mode & 0o777 | 0o400, dir_fd=folder)
        try:
            while chunk := content.read(1 << 20):  # an archive has a sparse file filled in
                copying.write_sparsely(file, chunk)
            os.ftruncate(file, member.size)
            os.utime(file, (member.mtime, member.mtime))
        finally:
            os.close(file)
