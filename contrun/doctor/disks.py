"""The folders that contrun and the engine write to."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from contrun.base.finding import Finding, Level
from contrun.base.machine import file_system, on_network
from contrun.base.units import format_size
from contrun.errors import ContrunError
from contrun.runtime.docker.images import store
from contrun.store.home import Home

_FULL, _TIGHT = 256 << 20, 10 << 30
_MOVE = "set CONTRUN_HOME to a folder on a larger local disk"


def _write_in(folder: Path) -> str | None:
    """Why a file can't be written there."""
    try:
        with tempfile.NamedTemporaryFile(prefix=".doctor-", dir=folder, buffering=0) as file:
            file.write(b"x")
            os.fsync(file.fileno())
    except OSError as error:
        return error.strerror
    return None


def room(check: str, what: str, folder: Path, fix: str) -> Finding:
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize
    if disk.f_files and disk.f_favail < 1000:
        return Finding(
            check, "problem", f"{what}, {folder}, has room for only {disk.f_favail} more files", fix
        )
    level: Level = "problem" if free < _FULL else "warning" if free < _TIGHT else "ok"
    return Finding(
        check, level, f"{what}, {folder}, has {format_size(free)} free", None if level == "ok" else fix
    )


def state_folder(home: Home) -> Iterator[Finding]:
    try:
        home.create()
    except ContrunError as error:
        yield Finding.of("disk", error)
        return
    if why := _write_in(home.path / "cache"):
        yield Finding(
            "disk", "problem", f"can't write in {home.path}: {why}", f"run `contrun gc`, or {_MOVE}"
        )
        return
    yield room("disk", "the state folder", home.path, f"run `contrun gc`, remove old runs, or {_MOVE}")
    yield judge_file_system(home.path, file_system(home.path)[1], on_network(home.path))


def engine_folders(info: Mapping[str, Any]) -> Iterator[Finding]:
    """Only root may enter them, but anyone can ask about the disks that hold them."""
    fix = "make room; `docker system df` shows what takes it, and `contrun gc` removes contrun's share"
    folders = {
        "the engine's folder": Path(info.get("DockerRootDir") or "/"),
        "containerd's folder of images": store.outside_folder(info),
    }
    for what, folder in folders.items():
        with suppress(OSError):
            if folder:
                yield room("disk", what, folder, fix)


def judge_file_system(path: Path, kind: str, remote: bool) -> Finding:
    if kind in ("tmpfs", "ramfs"):
        return Finding("file_system", "warning", f"{path} is in memory, so a reboot loses every run", _MOVE)
    if not remote:
        return Finding("file_system", "ok", f"the state folder is on a local disk ({kind})")
    return Finding(
        "file_system",
        "warning",
        f"the state folder is on a network mount ({kind}): jobs stall whenever its server does, and the "
        "engine, which the server may treat as nobody, must get through every folder above it",
        f"unless a cluster's nodes must share it, {_MOVE}",
    )


def lease_folder(folder: Path) -> Iterator[Finding]:
    shared = "unset CONTRUN_LOCK_DIR, or have all users name one local folder of mode 1777"
    existing = next(one for one in (folder, *folder.parents) if os.path.exists(one))
    if why := _write_in(existing):
        yield Finding("leases", "problem", f"can't write GPU leases in {folder}: {why}", shared)
    elif on_network(folder):
        yield Finding(
            "leases", "warning", f"{folder} is on a network mount, so a lease may show late", shared
        )
    elif existing == folder and folder.stat().st_mode & 0o777 != 0o777:
        message = f"other users can't write in {folder}, so their runs and yours may take the same card"
        yield Finding("leases", "note", message, shared)
    else:
        yield Finding("leases", "ok", f"GPU leases are in {folder}")
