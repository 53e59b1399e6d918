"""A run's work folder, made from frozen code, and new code laid over it."""

import filecmp
import itertools
import os
import posixpath
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from contrun.base.blocks import opened
from contrun.base.tree import Entry, Tree
from contrun.code import file_names
from contrun.code.trees import contents, copy_tree, staging
from contrun.spec.model import WORK
from contrun.store.durable import sync_folder

_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW


def thaw(
    frozen_folder: Path, work_folder: Path, overwrite: bool = False, previous: Path | None = None
) -> list[str]:
    """Give a run its own copy of frozen code. Files that are already there stay, so it can be repeated.

    With `overwrite` the code replaces them, but for what is the same in `previous`, the code that the work
    folder was made from, and for what would disturb the job's results. Those last paths are returned.
    No symlink in the work folder is followed.
    """
    folders, files, links = contents(frozen_folder)
    left_out: list[str] = []
    edited: list[str] = []
    if previous is not None:
        old_folders, old_files, old_links = contents(previous)
        known, known_folders = set(old_files), set(old_folders)
        files = [p for p in files if p not in known or not _same(frozen_folder / p, previous / p)]
        links = sorted(set(links) - set(old_links))
        left_out, edited = _conflicts([*files, *dict(links)], work_folder, previous, frozen_folder)
        unwanted = set(left_out)
        files = [path for path in files if path not in unwanted]
        links = [link for link in links if link[0] not in unwanted]
        new_folders = set(folders) - known_folders - _above(left_out)
        needed = new_folders | _above([*files, *dict(links), *new_folders])
        folders = [path for path in folders if path in needed]
    with staging(work_folder) as staged:
        copy_tree(frozen_folder, staged, folders, files, links)
        work_folder.mkdir(exist_ok=True)
        with opened(work_folder, _FOLDER) as descriptor:
            _merge(staged, descriptor, overwrite, {staged / path for path in edited})
    sync_folder(work_folder.parent)
    return left_out


def is_as_frozen(code: Path, path: str, entry: Entry) -> bool:
    """Whether the job's `path` is still the file that came from this frozen code. A copy keeps its time."""
    with suppress(OSError):
        frozen = code / posixpath.relpath(path, WORK)
        if entry.kind == "link":
            return os.readlink(frozen) == entry.target
        found = frozen.lstat()
        return (found.st_size, found.st_mtime_ns) == (entry.size, entry.modified)
    return False


def _conflicts(paths: list[str], work: Path, previous: Path, new: Path) -> tuple[list[str], list[str]]:
    """Of the changed paths: those that must not be laid, and those whose edit by the job must be kept.

    The first are what a trial of the fix leaves in the project, such as a model of ten steps.
    """
    tree = Tree({WORK: str(work)}, ())

    def is_the_jobs(path: str, entry: Entry | None) -> bool:
        if entry is None or entry.kind == "folder":
            return False
        return not any(
            is_as_frozen(code, path, entry) or _holds(code, path, tree) for code in (previous, new)
        )

    @cache
    def saves_in(home: str) -> bool:
        listing = Tree(tree.mounts, (home,)).scan(
            lambda folder: folder == home or file_names.save_of(folder, True).whole_folder
        )
        return any(file_names.is_state(path) and is_the_jobs(path, entry) for path, entry in listing.items())

    left_out: list[str] = []
    edited: list[str] = []
    for relative in paths:
        path = f"{WORK}/{relative}"
        output = file_names.is_state(path) or file_names.is_log(path) or file_names.is_pointer(path)
        code = not output and (file_names.is_input(path) or os.path.lexists(previous / relative))
        if is_the_jobs(path, tree.entry(path)):
            (edited if code else left_out).append(relative)
        elif output and saves_in(file_names.save_of(path).home):
            left_out.append(relative)
    return sorted(left_out), edited


def _holds(code: Path, path: str, tree: Tree) -> bool:
    """By content, as a file that a newer code has only touched is not laid again."""
    frozen = code / posixpath.relpath(path, WORK)
    with suppress(OSError), tree.open(path) as live:
        if frozen.is_symlink() or frozen.stat().st_size != os.fstat(live.fileno()).st_size:
            return False
        with frozen.open("rb") as file:
            return all(block == live.read(len(block)) for block in iter(lambda: file.read(1 << 20), b""))
    return False


def _above(paths: Collection[str]) -> set[str]:
    return {str(folder) for path in paths for folder in Path(path).parents}


def _same(one: Path, other: Path) -> bool:
    return one.stat().st_mode == other.stat().st_mode and filecmp.cmp(one, other, shallow=False)


def _merge(staged: Path, folder: int, overwrite: bool, edited: Collection[Path]) -> None:
    """Move everything in `staged` into the open folder."""
    mode = os.fstat(folder).st_mode
    if not mode & stat.S_IWUSR:
        os.chmod(folder, mode | stat.S_IWUSR)
    for name in os.listdir(staged):
        new = staged / name
        new_is_folder = stat.S_ISDIR(new.lstat().st_mode)
        old = _mode(name, folder)
        if old and new_is_folder and stat.S_ISDIR(old):
            with opened(name, _FOLDER, folder) as inner:
                _merge(new, inner, overwrite, edited)
            continue
        if old and (not overwrite or (new_is_folder and not os.listdir(new))):
            continue
        if old and (new_is_folder or stat.S_ISDIR(old) or new in edited):
            # What the job put here may be a result.
            spare = next(one for n in itertools.count(1) if not _mode(one := f"{name[:60]}.old{n}", folder))
            os.rename(name, spare, src_dir_fd=folder, dst_dir_fd=folder)
        os.rename(new, name, dst_dir_fd=folder)
    os.fsync(folder)


def _mode(name: str, folder: int) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0
