"""Whether an attempt wrote anything that could be a result."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from contrun.deadline import within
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
_SYSTEM = re.compile(r"/(usr(?!/src|/local/src)|s?bin|lib\w*|etc|run|dev|var/(cache|lib|log|run))(/|$)")
# What libraries make for themselves, as opposed to a folder under /tmp that a script names.
_TEMPORARY = re.compile(
    r"/tmp/(tmp\w{6,8}\b|pymp-|torch(elastic|inductor)_|__autograph|hsperfdata_|ompi\.|\.)"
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


def results_among(paths: Sequence[str], mount_points: Iterable[str]) -> list[str]:
    """Of the paths that `docker diff` lists, those that may be results."""
    parents = {path.rpartition("/")[0] for path in paths}
    mounts = set(mount_points)
    return [
        path
        for path in paths
        if path not in parents
        and not any(f"{mount}/".startswith(f"{path}/") for mount in mounts)
        and not _SYSTEM.match(path)
        and not _TEMPORARY.match(path)
        and not any(map(_is_cache, path.split("/")))
    ]


def is_scratch(path: str) -> bool:
    return bool(_SCRATCH.match(path))
