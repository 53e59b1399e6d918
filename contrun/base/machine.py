"""Identities that survive reuse: this host, this boot, and a process beyond its pid."""

import os
import pwd
import signal
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "fuse.", "9p")


def host_name() -> str:
    return os.uname().nodename


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


class ProcessStat(NamedTuple):
    state: str
    parent: int
    session: int
    started: int  # clock ticks since boot


def process_stat(pid: int) -> ProcessStat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
        return ProcessStat(fields[0].decode(), int(fields[1]), int(fields[3]), int(fields[19]))
    except (OSError, IndexError):
        return None


class Process(NamedTuple):
    """One process, never mistaken for a later one with the same pid. In JSON it is a list."""

    pid: int
    started: int
    boot: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        stat = process_stat(pid)
        return cls(pid, stat.started, boot_id()) if stat else None

    @classmethod
    def current(cls) -> "Process":
        process = cls.of(os.getpid())
        assert process is not None
        return process

    def alive(self) -> bool:
        stat = process_stat(self.pid)
        if stat is None or stat.started != self.started or stat.state in "ZX":
            return False
        return self.boot == boot_id()

    def signal(self, number: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def file_system(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The mount point and type that hold an absolute path. Reads only /proc, so a stalled mount is safe."""
    text, found = os.fspath(path).rstrip("/") + "/", ("/", "")
    with open("/proc/self/mounts", errors="surrogateescape") as mounts:
        for line in mounts:
            _, point, kind, *_ = line.split()
            point = point.replace("\\040", " ")
            if text.startswith(point.rstrip("/") + "/") and len(point) >= len(found[0]):
                found = (point, kind)
    return found


def on_network(path: str | os.PathLike[str]) -> bool:
    return file_system(path)[1].startswith(_NETWORK_FILE_SYSTEMS)


def default_shm() -> int:
    """Half of the machine's memory, as a host gives its own /dev/shm. Only what is used counts."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def caller_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"user{os.getuid()}"
