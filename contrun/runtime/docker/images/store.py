"""Which kind of image store an engine has, where it is, and getting a commit into it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_SYSTEM_SOCKETS = ("/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock")
_SETTINGS = Path("/etc/containerd/config.toml")
_SWEPT = re.compile(r"/ingest/.*no such file or directory")


def is_containerd(info: Mapping[str, Any]) -> bool:
    return any("io.containerd.snapshotter" in row[-1] for row in info.get("DriverStatus") or ())


def commit(api: Any, container: str, repository: str, tag: str, **options: Any) -> str:
    """The new image's id. When another is removed, containerd may sweep away a layer in the making."""
    from docker.errors import APIError

    for _ in range(2):
        try:
            return str(api.commit(container, repository, tag, **options)["Id"])
        except APIError as error:
            if not _SWEPT.search(str(error.explanation)):
                raise
    return str(api.commit(container, repository, tag, **options)["Id"])


def outside_folder(info: Mapping[str, Any], settings: Path = _SETTINGS) -> Path | None:
    """Where images and containers' files are, if not in the engine's own folder.

    A containerd that dockerd started itself keeps them there. The machine's own doesn't follow `data-root`.
    """
    address = (info.get("Containerd") or {}).get("Address")
    # Docker tells the address from 27 on. The socket's folder may be closed to us.
    shared = address in _SYSTEM_SOCKETS if address else os.path.exists(_SYSTEM_SOCKETS[0])
    if not (is_containerd(info) and shared):
        return None
    with suppress(OSError):
        top = re.split(r"(?m)^\s*\[", settings.read_text(errors="replace"))[0]
        if named := re.search(r"""(?m)^\s*root\s*=\s*["']([^"']+)""", top):
            return Path(named[1])
    return Path("/var/lib/containerd")
