"""Starts background processes, and makes sure that active runs have a dispatcher."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from contrun.machine import Process
from contrun.store.durable import names_in
from contrun.store.home import Home
from contrun.store.requests import WAKE

if TYPE_CHECKING:
    from subprocess import Popen

_LOG_LIMIT = 4 << 20

_children: "list[Popen[bytes]]" = []


def module_command(module: str, arguments: Sequence[object]) -> list[str]:
    """Specs and journals are UTF-8, so paths and variables are too, whatever the starter's locale."""
    return [sys.executable, "-X", "utf8", "-X", "faulthandler", "-m", module, *map(str, arguments)]


def detach(
    module: str, arguments: Sequence[object], log: Path, prefix: Sequence[str] = (), pipe: bool = False
) -> "Popen[bytes]":
    """Run one of contrun's modules in a session of its own, holding nothing of this one's terminal."""
    import subprocess

    with suppress(OSError):
        log.parent.mkdir(parents=True, exist_ok=True)
        if log.stat().st_size > _LOG_LIMIT:
            log.replace(log.with_suffix(".old"))
    try:
        output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    except OSError:
        output = os.open(os.devnull, os.O_WRONLY)
    try:
        child = subprocess.Popen(
            [*prefix, *module_command(module, arguments)],
            # `-m` imports from the current folder, which must not be one with a user's code in it.
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE if pipe else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    finally:
        os.close(output)
    _children[:] = [*(one for one in _children if one.poll() is None), child]
    return child


def dispatcher_link(home: Home) -> Path:
    """A symlink whose text names the dispatcher. It takes no block, so a full disk doesn't prevent it."""
    return home.host_folder / "dispatcher"


def dispatcher(home: Home) -> Process | None:
    try:
        pid, started, boot = os.readlink(dispatcher_link(home)).split()
    except (OSError, ValueError):
        return None
    process = Process(int(pid), int(started), boot)
    return process if process.alive() else None


def start_dispatcher(home: Home, submitting: bool = False, from_login: bool = True) -> None:
    """Wake the dispatcher, or start one. With `submitting` it waits for a run that is on its way."""
    if running := dispatcher(home):
        running.signal(WAKE)
        return
    if any(child.poll() is None and child.args[-2:-1] == [str(home.path)] for child in _children):  # type: ignore[index]
        return  # the one that we started is still on its way up
    prefix: Sequence[str] = ()
    if from_login:
        from contrun.supervise.logout import survival

        found = survival()
        if found.problem and submitting:
            return  # the submission may yet turn on linger, and then we can do better
        prefix = found.prefix
    arguments = [home.path, os.getpid() if submitting else 0]
    detach("contrun.supervise.dispatcher", arguments, home.host_folder / "dispatcher.log", prefix)


def wake(home: Home) -> None:
    """From a background process: have the dispatcher look at the queue now."""
    if running := dispatcher(home):
        running.signal(WAKE)
    else:
        revive(home, from_login=False)


def revive(home: Home, from_login: bool = True) -> None:
    """Start a dispatcher if this host has active runs and none, as after a reboot. Catch up with Slurm."""
    on_slurm = set(names_in(home.slurm_folder))
    if on_slurm and from_login:
        from contrun.cluster.login import refresh

        refresh(home)
    if dispatcher(home):
        return
    for run in (home.run(one) for one in home.active_ids() if one not in on_slurm):
        with suppress(Exception):  # a run being made or removed, or someone else's read-only folder
            if run.owned_here and not run.on_slurm and os.access(run.path, os.W_OK):
                start_dispatcher(home, from_login=from_login)
                return
