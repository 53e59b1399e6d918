"""Becomes the launcher of a host job. Run as a script with `python -I -S`, with its settings on stdin.

It makes itself a subreaper, which survives the exec: every orphan of the job then stays under the
launcher, so the job's tree can be told from the user's other processes.
"""

import ctypes
import json
import os
import resource
import signal
import sys

_SET_CHILD_SUBREAPER = 36


def main() -> None:
    settings = json.load(sys.stdin)
    if os.fork():
        return
    os.setsid()
    if ctypes.CDLL(None, use_errno=True).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit(f"can't track the job's processes: {os.strerror(ctypes.get_errno())}")
    for name, limits in settings["ulimits"].items():
        try:
            resource.setrlimit(getattr(resource, f"RLIMIT_{name.upper()}"), limits)
        except (AttributeError, ValueError, OSError) as error:
            sys.exit(f"can't set the ulimit {name}: {error}")
    # nohup and `&` leave signals ignored, and a shell can't trap what it inherits that way.
    for number in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    with open("/proc/self/stat", "rb") as file:
        started = int(file.read().rpartition(b")")[2].split()[19])
    try:
        os.symlink(f"{os.getpid()} {started}", "root")
    except FileExistsError:
        return
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    env = {_encoded(name): _encoded(value) for name, value in settings["env"].items()}
    os.execve("/bin/sh", ["sh", *settings["argv"]], env)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


if __name__ == "__main__":
    main()
