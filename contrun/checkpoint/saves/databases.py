"""SQLite files, which Optuna and MLflow keep open for the whole run, so that they never come to rest."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from urllib.parse import quote

from contrun.base.tree import Listing, Tree

_MAGIC = b"SQLite format 3\0"
_SIDE_FILES = ("-wal", "-shm", "-journal")
_PAGES_AT_ONCE = 4096  # the job's writes wait for one such step at most
_RESTARTS = 20
_LONGEST_LOCK = 10


class Unavailable(Exception):
    """The job kept its database locked, or wrote to it faster than it could be read."""


def parts(database: str) -> list[str]:
    """A database and its side files, which must stay together or not be there at all."""
    return [database, *(database + suffix for suffix in _SIDE_FILES)]


def database_of(path: str) -> str:
    return next((path.removesuffix(suffix) for suffix in _SIDE_FILES if path.endswith(suffix)), path)


def in_use(tree: Tree, listing: Listing, busy: Collection[str]) -> set[str]:
    """The databases that have a part among the `busy` files."""
    found = set()
    for path in listing.keys() & map(database_of, busy):
        with suppress(OSError), tree.open(path) as file:
            head = file.read(20)
            # Opening a closed database of the write-ahead kind would make side files in the job's folder.
            if head.startswith(_MAGIC) and (head[18:] != b"\2\2" or f"{path}-wal" in listing):
                found.add(path)
    return found


def back_up(tree: Tree, path: str, target: str, step: Callable[[], None]) -> None:
    """Write the database as of its last commit to the new file `target`."""
    import sqlite3

    restarts, left, moved = 0, float("inf"), time.monotonic()

    def progress(status: int, remaining: int, _: int) -> None:
        nonlocal restarts, left, moved
        step()
        if status == 0:  # SQLITE_OK, as opposed to busy or locked
            restarts, left, moved = restarts + (remaining >= left), remaining, time.monotonic()
        if restarts > _RESTARTS or time.monotonic() - moved > _LONGEST_LOCK:
            raise Unavailable

    address = f"file:{quote(os.fsencode(tree.host_path(path)))}?mode=ro"
    listed = tree.entry(path)
    try:
        with closing(sqlite3.connect(address, uri=True)) as source, closing(sqlite3.connect(target)) as copy:
            # SQLite follows symbolic links, so see that it has reached the job's own file.
            reached = source.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()[0]
            if listed is None or os.lstat(reached).st_ino != listed.inode:
                raise Unavailable
            source.backup(copy, pages=_PAGES_AT_ONCE, progress=progress, sleep=0.02)
    except sqlite3.Error as error:
        raise Unavailable from error
