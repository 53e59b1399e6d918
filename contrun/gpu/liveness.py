"""Whether a process or container still exists, even if it is another user's. In doubt, it does."""

import json
import os
import re
import socket
from contextlib import suppress
from typing import Literal

from contrun.base.machine import Process, process_stat

ContainerPhase = Literal["live", "created", "gone"]


def process_exists(process: Process) -> bool:
    if process_stat(process.pid):
        return process.alive()
    # With /proc mounted `hidepid`, only a refused signal shows that another user's process is there.
    try:
        os.kill(process.pid, 0)
    except PermissionError:
        return True
    except (ProcessLookupError, OverflowError):
        pass
    return False


def suspended(process: Process) -> bool:
    stat = process_stat(process.pid)
    return stat is not None and stat.state == "T"


def named_by_a_process(text: str, uid: int) -> bool:
    """Whether a process of this user has `text` in its command line."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            if os.fstat(file.fileno()).st_uid == uid and text.encode() in file.read(1 << 16):
                return True
    return False


def container_phase(container: str, engine: str | None) -> ContainerPhase:
    """What the engine says, or the kernel where the engine is down or closed to us. It may block."""
    if not re.fullmatch("[0-9a-f]{12,64}", container):
        return "gone"
    try:
        status = _ask_engine(container, engine or "unix:///var/run/docker.sock")
    except TimeoutError:
        return "live"  # an engine holds back its answer while it starts the container
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return "live" if _has_cgroup(container) else "created"
    return "created" if status == "created" else "gone" if status in ("exited", "dead", None) else "live"


def _ask_engine(container: str, engine: str) -> str | None:
    # Plain HTTP and only on a local socket: the address may be another user's word.
    if not engine.startswith("unix://"):
        raise ValueError(engine)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(10)
        try:
            connection.connect("/" + engine.removeprefix("unix://").lstrip("/"))
        except BlockingIOError as error:
            raise TimeoutError from error
        connection.sendall(f"GET /containers/{container}/json HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, _, body = answer.read(1 << 20).partition(b"\r\n\r\n")
    return None if head.split()[1] == b"404" else str(json.loads(body)["State"]["Status"])


def _has_cgroup(container: str) -> bool:
    root = "/sys/fs/cgroup/pids" if os.path.isdir("/sys/fs/cgroup/pids") else "/sys/fs/cgroup"
    for parent, folders, _ in os.walk(root):
        for folder in folders:
            if container in folder:
                with suppress(OSError), open(os.path.join(parent, folder, "cgroup.procs")) as file:
                    if file.read(1):
                        return True
    return False
