"""How much of a disk checkpoints may use, and what to leave out when they don't fit."""

import errno
import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from contrun.base import copying
from contrun.base.tree import Listing, Tree, is_under
from contrun.base.units import format_size
from contrun.code import file_names
from contrun.errors import ContrunError

_FEWEST_INODES = 64
_SMALL = 1 << 20


class NoSpace(ContrunError):
    def __init__(self, message: str, fix: str, missing: int) -> None:
        super().__init__(message, fix)
        self.missing = missing


def is_lacking(error: Exception) -> bool:
    """Whether more room would mend this. The engine gives its own disk's error only as text."""
    full = any(os.strerror(code).lower() in str(error).lower() for code in (errno.ENOSPC, errno.EDQUOT))
    return full or isinstance(error, NoSpace)


def spare(folder: str | os.PathLike[str], files: int = 0) -> int:
    """Free bytes beyond the margin that contrun leaves alone. Negative when the disk is as good as full."""
    disk = os.statvfs(folder)
    margin = min(disk.f_blocks * disk.f_frsize // 20, 2 << 30)
    out_of_inodes = disk.f_files and disk.f_favail < files + _FEWEST_INODES
    return (0 if out_of_inodes else disk.f_bavail * disk.f_frsize) - margin


def next_save(listing: Listing) -> int:
    """The bytes that the job will want when it saves again: those of its largest save so far."""
    sizes: Counter[file_names.Save] = Counter()
    for path, entry in listing.items():
        if entry.kind == "file" and (
            file_names.has_state_word(path) or file_names.save_of(path).whole_folder
        ):
            sizes[file_names.save_of(path)] += entry.size
    return max(sizes.values(), default=0)


def allocated(tree: Tree, listing: Listing) -> dict[str, int]:
    """The bytes that a copy of each file takes, which for a sparse one is less than its length."""
    sizes = {path: entry.size for path, entry in listing.items()}
    for path in (path for path, size in sizes.items() if size > _SMALL):
        with suppress(OSError), tree.open(path) as file:
            if copying.is_sparse(status := os.fstat(file.fileno())):
                sizes[path] = status.st_blocks * 512
    return sizes


def refusal(where: object, copies: Listing, listing: Listing, tree: Tree, missing: int) -> NoSpace:
    """`copies` are those of the job's files, `listing`, that need the room."""
    sizes = allocated(tree, copies)
    fix = "free some room, or set CONTRUN_HOME to a larger disk"
    if bulk := _bulkiest(listing, sizes, tree.roots):
        pattern, saving = bulk[0], format_size(bulk[1])
        fix += (
            f"; if the job can go on without these {saving}, add `exclude: ['{pattern}']` under `checkpoint`"
        )
    size = format_size(sum(sizes.values()))
    return NoSpace(f"a checkpoint of {size} would leave too little room in {where}", fix, missing)


def _bulkiest(listing: Listing, sizes: Mapping[str, int], roots: Sequence[str]) -> tuple[str, int] | None:
    """The `exclude` pattern that saves the most, and its bytes, unless it would take what may be a save."""
    files = [path for path, entry in listing.items() if entry.kind == "file"]
    # Where nothing is named like a save, any file may be one.
    saves = {*file_names.leading({path: 0 for path in files if not file_names.is_log(path)}, 0)}
    saves |= {path for path in files if file_names.is_state(path) and file_names.likeness(path) > 1}
    by_pattern, spared = Counter[str](), set[str]()
    for path in files:
        root = max((root for root in roots if is_under(path, root)), key=len, default=path)
        *folders, name = posixpath.relpath(path, root).split("/")
        patterns = ["/".join(folders[: depth + 1]) for depth in range(len(folders))]
        for pattern in (*patterns, file_names.series(name).replace("#", "*")) if path != root else ():
            by_pattern[pattern] += sizes.get(path, 0)
            spared |= {pattern} if path in saves else set()
    best = next((one for one in by_pattern.most_common() if one[0] not in spared), None)
    return best if best and best[1] > sum(sizes.values()) / 10 else None
