"""Which files of its copy of the code `setup` read, and which folders it listed, by their access times.

The times are set far back before it runs, so that even a `relatime` mount moves them. Three files of our own
show whether this file system and this image's tools tell the truth. If they don't, everything counts as read.
"""

import io
import os
import tarfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker import APIClient

FOLDER = "/.setup"  # a volume like the code's, and so on the same file system

_READ, _CLONED, _LISTED = (f"{FOLDER}/{name}" for name in ("read", "cloned", "listed"))
_STAMPS = f"xargs -0 stat -c '%x|%z %i|%n' <{FOLDER}/paths"
_BEFORE = f"""cd {FOLDER} && echo a >read && echo b >cloned && mkdir listed &&
    xargs -0 touch -c -a -t 200001010000 <paths && {_STAMPS}"""
_AFTER = f"cd {FOLDER} && {{ cat read; cp cloned copy; ls listed; }} >/dev/null; {_STAMPS}"

Stamps = dict[str, tuple[bytes, bytes]]  # for each path: when it was last read, and when last changed


class Reads:
    def __init__(self, api: "APIClient", box: str, paths: Sequence[str]) -> None:
        """`paths` are the container's, without symlinks. From now on nothing else may read them."""
        self._api, self._box, self._paths = api, box, paths
        listing = b"".join(os.fsencode(path) + b"\0" for path in (*paths, _READ, _CLONED, _LISTED))
        member, data = tarfile.TarInfo("paths"), io.BytesIO()
        member.size = len(listing)
        with tarfile.open(fileobj=data, mode="w") as archive:
            archive.addfile(member, io.BytesIO(listing))
        api.put_archive(box, FOLDER, data.getvalue())
        self._before = self._stamps(_BEFORE)

    def finish(self) -> set[str] | None:
        return touched(self._paths, self._before, self._stamps(_AFTER))

    def _stamps(self, script: str) -> Stamps:
        execution = self._api.exec_create(self._box, ["/bin/sh", "-c", script], stderr=False)["Id"]
        rows = (line.split(b"|", 2) for line in self._api.exec_start(execution).split(b"\n"))
        return {os.fsdecode(row[2]): (row[0], row[1]) for row in rows if len(row) == 3}


def touched(paths: Sequence[str], before: Stamps, after: Stamps) -> set[str] | None:
    """Those that were read, changed or moved, or of which nothing is known. None if that can't be told."""

    def shows(path: str) -> bool:
        return path in before and path in after and before[path][0] != after[path][0]

    if not (shows(_READ) and shows(_LISTED)):
        return None
    # XFS and Btrfs let `cp` clone a file without reading it. That needs a write, which does show.
    wrote = any(path not in after or before.get(path, after[path])[1] != after[path][1] for path in paths)
    if wrote and not shows(_CLONED):
        return None
    return {path for path in paths if path not in before or before[path] != after.get(path)}
