"""A small ext4 file system. Unlike a full tmpfs, a full one also refuses a new folder."""

import shutil

from tests.rig.disk import SmallDisk
from tests.rig.system import Unavailable, call, need_root, program, scratch


class Ext4Disk(SmallDisk):
    def __enter__(self):
        need_root("mounting a file system")
        mkfs, self.path = program("mkfs.ext4", "e2fsprogs"), scratch("disk")
        image = self.path / "image"  # the mount hides it
        try:
            call(mkfs, "-q", "-m", "0", "-b", "4096", image, f"{self.megabytes}M")
            call("mount", "-o", "loop", image, self.path)
        except RuntimeError as error:
            shutil.rmtree(self.path)
            raise Unavailable(f"no loop device can be mounted here: {error}") from error
        self.path.chmod(0o1777)
        return self

    def __exit__(self, *_):
        call("umount", "--lazy", self.path)
        shutil.rmtree(self.path)
