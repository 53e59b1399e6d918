"""A file server usually treats root as nobody. The engine is root, and so is a job with `user: root`."""

import os
import shlex
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from contrun.base.machine import on_network
from contrun.runtime.job import StartError
from contrun.spec.model import Spec
from contrun.store.home import Home


def _closed_folders(host_config: Mapping[str, Any]) -> list[Path]:
    """Those above a container's mounts that are on the network, and that others may not enter."""
    sources = [one["Source"] for one in host_config.get("Mounts") or () if one["Type"] == "bind"]
    closed = []
    for folder in sorted({one for source in sources for one in Path(os.path.realpath(source)).parents}):
        with suppress(OSError):
            if on_network(folder) and not folder.stat().st_mode & stat.S_IXOTH:
                closed.append(folder)
    return closed


def let_engine_through(home: Home, host_config: Mapping[str, Any]) -> None:
    """Where a strict umask has closed contrun's own folders. The files in them stay as private."""
    for folder in _closed_folders(host_config) if on_network(home.path) else ():
        if home.path in folder.parents:
            folder.chmod(folder.stat().st_mode | stat.S_IXOTH)


def refusal(engine_words: str, host_config: Mapping[str, Any]) -> StartError | None:
    """For a container that the engine could not make, if a closed folder explains that."""
    if "permission denied" not in engine_words.lower() or not (closed := _closed_folders(host_config)):
        return None
    return StartError(
        f"the engine can't get through {closed[0]}, as the file server treats root as nobody "
        f"(Docker: {engine_words})",
        f"run `chmod o+x {shlex.join(map(str, closed))}`, which lets others pass but not list; "
        "or keep CONTRUN_HOME and `volumes` on a local disk",
    )


def warnings(home: Home, spec: Spec) -> list[str]:
    """Whether the server squashes root can't be seen from here."""
    if (spec.user or "").partition(":")[0] not in ("0", "root") or os.getuid() == 0:
        return []
    written = [str(home.path), *(one.source for one in spec.volumes if not (one.named or one.read_only))]
    return [
        f"with `user: root` the job probably can't write in {folder}, as most file servers treat root as "
        "nobody (root_squash); leave `user` out and install packages in `setup`, or use a local disk"
        for folder in written
        if on_network(folder)
    ]
