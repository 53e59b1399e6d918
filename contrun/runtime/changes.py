"""Whether an attempt wrote anything that could be a result.

The names here decide whether to warn or to retry unasked. What they pass over is kept all the same.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from contrun.base.deadline import within
from contrun.errors import NoAnswer

_CACHES = frozenset(
    (
        "__pycache__",
        ".cache",
        ".nv",
        ".triton",
        ".config",
        ".keras",
        ".torch",
        ".matplotlib",
        ".python_history",
    )
)
# What package managers, the engine and NVIDIA's hook leave in a container.
_HOUSEKEEPING = re.compile(
    r"^/((usr/)?(s?bin|lib(32|64|exec)?)|usr/(share|include)|etc|run|dev|var/(cache|run|l(ib|og)/(apt|dpkg)))(/|\.|$)"
    r"|-packages/|/__pycache__(/|$)|\.pyc$"
)
_SCRATCH = re.compile(r"/(var/)?tmp(/|$)")


def _is_cache(name: str) -> bool:
    return name in _CACHES or name.endswith(".pyc")


def wrote_in(folders: Iterable[Path], marker: Path) -> bool:
    """Whether a file in these folders changed after `marker` did. What can't be told counts as yes."""
    try:
        since = marker.stat().st_ctime_ns
        return within(30, "the job's folders", lambda: any(_newer(str(folder), since) for folder in folders))
    except (NoAnswer, OSError):
        return True


def _newer(top: str, since: int) -> bool:
    folders = [top]
    while folders:
        folder = folders.pop()
        if not os.access(folder, os.R_OK | os.X_OK):  # such as lost+found
            if os.lstat(folder).st_ctime_ns > since:
                return True
            continue
        with os.scandir(folder) as entries:
            for entry in (entry for entry in entries if not _is_cache(entry.name)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.stat(follow_symlinks=False).st_ctime_ns > since:
                    return True
    return False


def is_housekeeping(path: str) -> bool:
    return bool(_HOUSEKEEPING.search(path))


def is_scratch(path: str) -> bool:
    return bool(_SCRATCH.match(path))
