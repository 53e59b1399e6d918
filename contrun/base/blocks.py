"""Reserving, freeing and flushing a file's disk blocks."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_KEEP_SIZE, _PUNCH_HOLE = 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _fallocate(descriptor: int, mode: int, start: int, length: int) -> None:
    _check(_libc.fallocate(descriptor, mode, ctypes.c_int64(start), ctypes.c_int64(length)))


def reserve(descriptor: int, start: int, length: int) -> None:
    """Set blocks aside past the end of a file, so that appends still work on a full disk."""
    _fallocate(descriptor, _KEEP_SIZE, start, length)


def punch(descriptor: int, start: int, length: int) -> None:
    """Free a range. Later offsets stay as they are, so an appending writer never notices."""
    _fallocate(descriptor, _KEEP_SIZE | _PUNCH_HOLE, start, length)


def sync_file_system(path: Path) -> None:
    """One flush for thousands of new files, where an fsync for each would take seconds."""
    with opened(path) as descriptor:
        _check(_libc.syncfs(descriptor))


def fsync(path: str) -> None:
    with opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def opened(path: Path | str, flags: int = 0, dir_fd: int | None = None) -> Iterator[int]:
    """A descriptor for reading, which unlike a file object may be a folder's."""
    descriptor = os.open(path, os.O_RDONLY | flags, dir_fd=dir_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
