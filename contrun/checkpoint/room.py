"""How much of a disk checkpoints may use, and what to leave out when they don't fit."""

import errno
import os
import posixpath
from collections import Counter
from collections.abc import Sequence

from contrun.checkpoint import names
from contrun.checkpoint.tree import Listing
from contrun.errors import ContrunError
from contrun.spec.layout import is_under
from contrun.units import format_size

_FEWEST_INODES = 64


class NoRoom(ContrunError):
    def __init__(self, message: str, fix: str, missing: int) -> None:
        super().__init__(message, fix)
        self.missing = missing


def is_lacking(error: Exception) -> bool:
    """Whether more room would mend this. The engine gives its own disk's error only as text."""
    full = any(os.strerror(code).lower() in str(error).lower() for code in (errno.ENOSPC, errno.EDQUOT))
    return full or isinstance(error, NoRoom)


def spare(folder: str | os.PathLike[str], files: int = 0) -> int:
    """Free bytes beyond the margin that contrun leaves alone. Negative when the disk is as good as full."""
    disk = os.statvfs(folder)
    margin = min(disk.f_blocks * disk.f_frsize // 20, 2 << 30)
    out_of_inodes = disk.f_files and disk.f_favail < files + _FEWEST_INODES
    return (0 if out_of_inodes else disk.f_bavail * disk.f_frsize) - margin


def next_save(listing: Listing) -> int:
    """The bytes that the job will want when it saves again: those of its largest save so far."""
    sizes: Counter[names.Save] = Counter()
    for path, entry in listing.items():
        if entry.kind == "file" and (names.has_state_word(path) or names.save_of(path).whole_folder):
            sizes[names.save_of(path)] += entry.size
    return max(sizes.values(), default=0)


def refusal(where: object, copies: Listing, roots: Sequence[str], missing: int) -> NoRoom:
    size = format_size(sum(entry.size for entry in copies.values()))
    fix = "free some room, or set CONTRUN_HOME to a larger disk"
    if bulk := bulkiest(copies, roots):
        pattern, saving = bulk[0], format_size(bulk[1])
        fix = f"add `exclude: ['{pattern}']` under `checkpoint`, which leaves out {saving}; or {fix}"
    return NoRoom(f"a checkpoint of {size} would leave too little room in {where}", fix, missing)


def bulkiest(listing: Listing, roots: Sequence[str]) -> tuple[str, int] | None:
    """The `exclude` pattern that saves the most, and its bytes. It spares the saves if it can."""
    sizes: Counter[str] = Counter()
    saves = set()
    for path, entry in listing.items():
        root = max((root for root in roots if is_under(path, root)), key=len, default=path)
        *folders, name = posixpath.relpath(path, root).split("/")
        patterns = ["/".join(folders[: depth + 1]) for depth in range(len(folders))]
        patterns.append(names.series(name).replace("#", "*"))
        for pattern in patterns if path != root else ():
            sizes[pattern] += entry.size
            if names.has_state_word(path) or names.save_of(path).whole_folder:
                saves.add(pattern)
    total = sum(entry.size for entry in listing.values())
    others = [(pattern, size) for pattern, size in sizes.most_common() if pattern not in saves]
    return others[0] if others and others[0][1] > total / 10 else None
