"""Copies a folder that a lost node may still be changing, with a sign of life at each step."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from contrun.base import copying
from contrun.base.keepalive import Keepalive
from contrun.store.durable import remove_tree

_REMOVAL_SECONDS = 3600


def copy_folder(source: Path, target: Path, keepalive: Keepalive) -> None:
    """Like `cp -a`, in place of what `target` holds. No symlink is followed."""
    keepalive.beat(_REMOVAL_SECONDS)
    remove_tree(target)
    _copy(source, target, keepalive, {})


def _copy(source: Path, target: Path, keepalive: Keepalive, linked: dict[tuple[int, int], Path]) -> None:
    keepalive.beat()
    status = source.lstat()
    if stat.S_ISDIR(status.st_mode):
        target.mkdir(0o700)
        for name in os.listdir(source):
            # Files may vanish or shrink; the checkpoint that is restored next makes the saves whole.
            with suppress(FileNotFoundError, EOFError):
                _copy(source / name, target / name, keepalive, linked)
    elif first := linked.get((status.st_dev, status.st_ino)):
        os.link(first, target, follow_symlinks=False)
    elif stat.S_ISLNK(status.st_mode):
        target.symlink_to(os.readlink(source))
    elif stat.S_ISREG(status.st_mode):
        descriptor = os.open(source, os.O_RDONLY | os.O_NOFOLLOW)
        with open(descriptor, "rb") as old, open(target, "xb") as new:
            copying.copy(old.fileno(), new.fileno(), status.st_size, keepalive.beat)
        if status.st_nlink > 1:
            linked[status.st_dev, status.st_ino] = target
    else:
        os.mknod(target, status.st_mode, status.st_rdev)
    with suppress(PermissionError):
        os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    shutil.copystat(source, target, follow_symlinks=False)
