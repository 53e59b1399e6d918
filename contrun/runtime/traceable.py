"""Starts a host job's command so that its own user can read its stacks where Yama would forbid it.

Yama lets only ancestors trace a process, unless the process itself asks otherwise. The request lasts
through exec but not fork, so it covers the job's first process. This file is also run as a bare script.
"""

import os
import sys

_PR_SET_PTRACER, _ANY = 0x59616D61, -1


def yama_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as file:
            return int(file.read())
    except OSError:
        return 0


def prefix() -> list[str]:
    """What to put before the job's argv. Above scope 1 the administrator allows no such request."""
    return [sys.executable, "-I", "-S", os.path.abspath(__file__)] if yama_scope() == 1 else []


def _become(argv: list[str]) -> None:
    import ctypes
    import signal

    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(_ANY), 0, 0, 0)
    # Undo what Python did as it started: it ignores these signals, and may set LC_CTYPE.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    # The shell finds the program, and words any failure as it would without this step.
    os.execve(
        "/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *argv], {name: value for name, _, value in entries if name}
    )


if __name__ == "__main__":
    _become(sys.argv[1:])
