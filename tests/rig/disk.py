"""A small file system that can really be filled."""

import errno
import os

from tests.rig.system import call, need_root, scratch


class SmallDisk:
    """A context manager. Every user may write under `path`, and engines can mount from it."""

    def __init__(self, megabytes=32):
        self.megabytes = megabytes

    def __enter__(self):
        need_root("mounting a file system")
        self.path = scratch("disk")
        call("mount", "-t", "tmpfs", "-o", f"size={self.megabytes}m,mode=1777", "tmpfs", self.path)
        return self

    def fill(self, leave=0):
        """Take all the free space but `leave` bytes."""
        with open(self.path / "ballast", "ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            file.truncate(max(0, os.fstat(file.fileno()).st_size - leave))

    def free(self):
        (self.path / "ballast").unlink(missing_ok=True)

    def __exit__(self, *_):
        call("umount", "--lazy", self.path)
        self.path.rmdir()
