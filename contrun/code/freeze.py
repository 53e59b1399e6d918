"""The frozen copy of a project, and each run's work folder made from it."""

import errno
import filecmp
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from contrun.checkpoint import copying
from contrun.deadline import Background, within
from contrun.errors import ContrunError, NoAnswer
from contrun.store.durable import remove_tree, sync_folder

if TYPE_CHECKING:
    from contrun.code.select import Selection

_DEADLINE = 1800
_SYNC_THREADS = 16


@dataclass(frozen=True)
class Frozen:
    hash: str  # `tree_hash` of the copy
    files: int
    size: int  # bytes
    commit: str | None = None
    changes: tuple[str, ...] = ()  # files that differ from the commit: changed, deleted or untracked
    patch: str = ""  # of the tracked ones
    truncated: bool = False  # `changes` or `patch` was cut short; the copy itself is always whole


class _File(NamedTuple):
    size: int
    mode: int
    digest: str


def freeze(selection: "Selection", target: Path) -> Frozen:
    """Copy the selection to `target`, which must be missing or empty. It appears whole or not at all."""
    from contrun.code import git

    root, kept = selection.root, {*selection.folders, *selection.files, *dict(selection.links)}

    def revision() -> git.Revision:
        if selection.untracked is None:
            return git.Revision()
        return git.revision(
            str(root), selection.untracked, lambda p: p in kept or not os.path.lexists(root / p)
        )

    def copy() -> dict[str, _File]:
        with _staging(target) as staged:
            files = _copy_tree(root, staged, selection.folders, selection.files, selection.links)
            os.rename(staged, target)
        sync_folder(target.parent)
        return files

    asking = Background("git", revision)
    files = within(_DEADLINE, f"copying {root}", copy)
    try:
        found = asking.result(None)
    except NoAnswer:
        found = git.Revision()
    count, size = len(files) + len(selection.links), sum(file.size for file in files.values())
    digest = _hash(files, selection.links)
    return Frozen(digest, count, size, found.commit, found.changes, found.patch, found.truncated)


def tree_hash(folder: Path) -> str:
    """A SHA-256 of the names and contents of all files and symlinks, and of which files are executable."""
    _, paths, links = _contents(folder)
    files = {}
    for path in paths:
        with open(folder / path, "rb", buffering=0) as file:
            found = os.fstat(file.fileno())
            digest = copying.digest(file.fileno(), found.st_size, lambda: None)
        files[path] = _File(found.st_size, found.st_mode, digest)
    return _hash(files, links)


def _hash(files: dict[str, _File], links: Sequence[tuple[str, str]]) -> str:
    entries = [(path, "link", target) for path, target in links]
    entries += [(p, "program" if f.mode & stat.S_IXUSR else "file", f.digest) for p, f in files.items()]
    lines = sorted(os.fsencode("\0".join(entry)) + b"\0" for entry in entries)
    return hashlib.sha256(b"".join(lines)).hexdigest()


def thaw(
    frozen_folder: Path, work_folder: Path, overwrite: bool = False, previous: Path | None = None
) -> None:
    """Give a run its own copy of frozen code. Files that are already there stay, so it can be repeated.

    With `overwrite` the code replaces them, but for what is the same in `previous`, the code that the work
    folder was made from: there the job's version is the newer one. No symlink in the work folder is followed.
    """
    folders, files, links = _contents(frozen_folder)
    if previous is not None:
        before = _contents(previous)
        old_folders, old_files, old_links = set(before[0]), set(before[1]), set(before[2])
        files = [p for p in files if p not in old_files or not _same(frozen_folder / p, previous / p)]
        links = [link for link in links if link not in old_links]
        needed = {
            str(up)
            for path in (*files, *dict(links), *set(folders) - old_folders)
            for up in Path(path).parents
        }
        folders = [path for path in folders if path not in old_folders or path in needed]
    with _staging(work_folder) as staged:
        _copy_tree(frozen_folder, staged, folders, files, links)
        work_folder.mkdir(exist_ok=True)
        with _opened(work_folder) as descriptor:
            _merge(staged, descriptor, overwrite)
    sync_folder(work_folder.parent)


def _same(one: Path, other: Path) -> bool:
    return one.stat().st_mode == other.stat().st_mode and filecmp.cmp(one, other, shallow=False)


def _contents(folder: Path) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    folders, files, links = [""], [], []
    for base in folders:
        with os.scandir(folder / base) as entries:
            for entry in entries:
                path = os.path.join(base, entry.name)
                if entry.is_symlink():
                    links.append((path, os.readlink(entry.path)))
                elif entry.is_dir():
                    folders.append(path)
                elif entry.is_file():
                    files.append(path)
    return folders[1:], files, links


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """A new folder beside `target`, out of any job's reach. One that a killed process left is cleared."""
    staged = target.with_name(f".{target.name}.copying")
    remove_tree(staged)
    staged.mkdir(parents=True)
    try:
        yield staged
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            fix = "free some space, or point CONTRUN_HOME at a larger disk"
            raise ContrunError(f"no room for a copy of the code in {target.parent}", fix) from None
        raise
    finally:
        remove_tree(staged)


def _copy_tree(
    source: Path, target: Path, folders: Sequence[str], files: Sequence[str], links: Sequence[tuple[str, str]]
) -> dict[str, _File]:
    """Copy the named parts and get them onto the disk."""
    for path in folders:
        (target / path).mkdir()
    copied = {}
    for path in files:
        with suppress(FileNotFoundError):  # such as an editor's swap file, gone since it was listed
            copied[path] = _copy_file(f"{source}/{path}", f"{target}/{path}")
    for path, leads_to in links:
        os.symlink(leads_to, target / path)
    for path in folders:
        with suppress(FileNotFoundError):
            found = os.stat(source / path)
            os.chmod(target / path, found.st_mode & 0o777 | stat.S_IRWXU)
            os.utime(target / path, ns=(found.st_atime_ns, found.st_mtime_ns))
    _sync([f"{target}/{path}" for path in (*copied, *folders, "")])
    return copied


def _copy_file(source: str, target: str) -> _File:
    try:
        reader = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        raise ContrunError(f"can't read {source}", "make it readable, or name it in .contrunignore") from None
    with open(reader, "rb", buffering=0), open(target, "x+b", buffering=0) as copy:
        found = os.fstat(reader)
        try:
            digest = copying.copy(reader, copy.fileno(), found.st_size, lambda: None)
        except EOFError:
            fix = "try again, or name it in .contrunignore if something keeps rewriting it"
            raise ContrunError(f"{source} shrank while it was being copied", fix) from None
        os.chmod(copy.fileno(), found.st_mode & 0o777 | stat.S_IRUSR)
        os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
    return _File(found.st_size, found.st_mode, digest)


def _sync(paths: list[str]) -> None:
    """Flush from several threads at once, so that the file system can put them in one commit."""

    def flush(share: list[str]) -> Background[None]:
        def each() -> None:
            for path in share:
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

        return Background("flushing the code", each)

    for thread in [flush(paths[index::_SYNC_THREADS]) for index in range(min(len(paths), _SYNC_THREADS))]:
        thread.result(None)


@contextmanager
def _opened(folder: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _merge(staged: Path, folder: int, overwrite: bool) -> None:
    """Move everything in `staged` into the open folder."""
    mode = os.fstat(folder).st_mode
    if not mode & stat.S_IWUSR:
        os.chmod(folder, mode | stat.S_IWUSR)
    for name in os.listdir(staged):
        new = staged / name
        new_is_folder = stat.S_ISDIR(new.lstat().st_mode)
        old = _mode(name, folder)
        if old and new_is_folder and stat.S_ISDIR(old):
            with _opened(name, folder) as inner:
                _merge(new, inner, overwrite)
            continue
        if old and (not overwrite or (new_is_folder and not os.listdir(new))):
            continue
        if old and (new_is_folder or stat.S_ISDIR(old)):
            # What the job put here is of another kind, and may be a result.
            spare = next(one for n in itertools.count(1) if not _mode(one := f"{name[:60]}.old{n}", folder))
            os.rename(name, spare, src_dir_fd=folder, dst_dir_fd=folder)
        os.rename(new, name, dst_dir_fd=folder)
    os.fsync(folder)


def _mode(name: str, folder: int) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0
