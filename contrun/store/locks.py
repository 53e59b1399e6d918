"""Exclusive locks that the kernel drops when their holder dies."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path


class Lock:
    """A flock on a folder: cleaners of temporary space spare a locked folder, but not a locked file."""

    def __init__(self, descriptor: int, folder: Path) -> None:
        self._descriptor, self._folder = descriptor, folder

    @classmethod
    def take(cls, folder: Path, seconds: float = 0) -> "Lock | None":
        deadline = time.monotonic() + seconds
        while True:
            lock = cls._try(folder)
            if lock or time.monotonic() >= deadline:
                return lock
            time.sleep(0.02)

    @classmethod
    def _try(cls, folder: Path) -> "Lock | None":
        while True:
            with suppress(FileExistsError):
                _make(folder)
            try:
                descriptor = os.open(folder, os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return None
            # The last holder may have removed the folder between our open and our flock.
            if os.path.exists(folder) and os.path.samestat(os.fstat(descriptor), os.stat(folder)):
                return cls(descriptor, folder)
            os.close(descriptor)

    def release(self, remove: bool = False) -> None:
        if remove:
            (os.rmdir if self._folder.is_dir() else os.unlink)(self._folder)
        os.close(self._descriptor)


def _make(folder: Path) -> None:
    try:
        folder.mkdir()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # A folder takes a block and an empty file doesn't. `contrun rm` must work on a full disk.
        folder.touch(exist_ok=False)
