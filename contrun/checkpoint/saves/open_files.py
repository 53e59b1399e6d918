"""What only the job's side can tell or do: which files it has open, and letting us read them."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from contrun.base.tree import Listing
from contrun.runtime.job import Job

_LISTED = re.compile(rb"^l.w.* -> (/.*)$", re.M)
_MAPPED = re.compile(rb"^\S+ .w.s \S+ \S+ (\d+) +(/.*)$", re.M)
_OPEN_TO_GROUP = r"""
group=$1; shift
find "$@" -user "$(id -u)" ! -type l ! -perm -004 \( ! -group "$group" -o ! -perm -040 \) \
    -exec chgrp "$group" {} + -exec chmod g+rX {} +
"""


def make_readable(job: Job, roots: Sequence[str], running: bool) -> None:
    """For the files of a job that runs as another user."""
    from contrun.runtime.docker.container import ContainerJob

    if running and isinstance(job, ContainerJob) and not job.account.is_root:
        # Only root can go on writing to files that it no longer owns.
        job.execute(["sh", "-c", _OPEN_TO_GROUP, "sh", job.account.groups[0], *roots], 1800)
    else:
        job.hand_back()


def open_for_writing(job: Job, listing: Listing) -> set[str]:
    found, hidden = _held_among(job.pids(), listing)
    if not hidden or not job.run.spec.capabilities.isolates:
        return found
    # Another user's processes can be read only from inside their container.
    _, output = job.execute(["sh", "-c", "ls -ln /proc/[0-9]*/fd 2>/dev/null"], 30)
    return found | ({os.fsdecode(path) for path in _LISTED.findall(output)} & listing.keys())


def open_on_this_machine(listing: Listing) -> set[str]:
    """The files that any process which we may look at has open for writing."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()] if listing else []
    return _held_among(pids, listing)[0]


def _held_among(pids: Sequence[int], listing: Listing) -> tuple[set[str], bool]:
    """With whether any of the processes was hidden from us."""
    held, hidden = set[tuple[str, int]](), not pids
    for pid in pids:
        try:
            held.update(_held_by(pid))
        except (FileNotFoundError, ProcessLookupError):
            continue
        except PermissionError:
            hidden = True
    return {path for path, one in listing.items() if (posixpath.basename(path), one.inode) in held}, hidden


def _held_by(pid: int) -> Iterator[tuple[str, int]]:
    """Base names and inodes, which are the same inside a container and outside it."""
    for number in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{number}"
        with suppress(FileNotFoundError):
            if os.lstat(link).st_mode & stat.S_IWUSR and (path := os.readlink(link)).startswith("/"):
                yield posixpath.basename(path), os.stat(link).st_ino
    with open(f"/proc/{pid}/maps", "rb") as maps:
        for inode, mapped in _MAPPED.findall(maps.read()):
            yield posixpath.basename(os.fsdecode(mapped)), int(inode)
