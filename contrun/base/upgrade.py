"""Keeps a process whose installation has been replaced from running a mixture of old and new code.

A background process starts again as the new code, which carries on from the journal. It keeps its pid, so
nothing has to be alive to replace it. A command ends with one line, and a user's program gets an error.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from contrun.errors import ContrunError

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_INSTALL_SECONDS = 120

before_restart: list[Callable[[], None]] = []


def _stamp() -> int | None:
    """Every installer rewrites this file, and so does a checkout of another release."""
    try:
        return os.stat(f"{_PACKAGE}/base/version.py").st_mtime_ns
    except OSError:
        return None


_LOADED = _stamp()


class _ImportGuard:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("contrun.") and _stamp() != _LOADED:
            hand_over()


def guard_imports() -> None:
    # Release 0.1.0 has no guard. Only it has this module, and it gets here by importing one of ours.
    if "contrun.machine" in sys.modules:
        hand_over()
    sys.meta_path.insert(0, _ImportGuard)


def hand_over_if_upgraded() -> None:
    if _stamp() not in (_LOADED, None):
        hand_over()


def hand_over() -> NoReturn:
    main = getattr(sys.modules["__main__"], "__spec__", None)
    if main and main.name.startswith("contrun.supervise."):
        _restart()
    news = "contrun was upgraded or removed meanwhile. Runs go on"
    if "contrun.cli" not in sys.modules:
        raise ContrunError(f"{news}, but this program must be started again")
    print(f"{news}; type the command again.", file=sys.stderr)
    sys.exit(os.EX_TEMPFAIL)


def _restart() -> NoReturn:
    """It raises nothing, as the callers of an import would take that for a fault of the run."""
    try:
        _await_installer()
        for step in before_restart:
            step()
        with open("/proc/self/environ", "rb") as file:  # as it was before the submitter's was adopted
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
        with suppress(OSError):
            os.write(2, b"contrun was upgraded, so this process starts again\n")
        os.chdir(os.path.dirname(_PACKAGE))
        environment = {name: value for name, _, value in entries if name}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    finally:
        os.kill(os.getpid(), 9)  # whoever started it replaces one that was killed


def _await_installer() -> None:
    """An installer removes the old files, and then writes the new ones one by one."""
    deadline, before = time.monotonic() + _INSTALL_SECONDS, None
    while time.monotonic() < deadline:
        files = {(top, name) for top, _, names in os.walk(_PACKAGE) for name in names if name[-4:] != ".pyc"}
        if files == before and _stamp():
            return
        before = files
        time.sleep(1)
