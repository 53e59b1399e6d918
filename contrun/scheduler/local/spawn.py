"""Makes sure that this host's active runs have a dispatcher."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from contrun.base.machine import Process
from contrun.base.processes import children, detach, retire_if_outdated
from contrun.store.durable import names_in
from contrun.store.home import Home
from contrun.store.requests import WAKE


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


def _current_dispatcher(home: Home) -> Process | None:
    running = dispatcher(home)
    return None if running and retire_if_outdated(running) else running


def start_dispatcher(home: Home, submitting: bool = False, from_login: bool = True) -> None:
    """Wake the dispatcher, or start one. With `submitting` it waits for a run that is on its way."""
    if running := _current_dispatcher(home):
        running.signal(WAKE)
        return
    if any(child.poll() is None and child.args[-2:-1] == [str(home.path)] for child in children):  # type: ignore[index]
        return  # the one that we started is still on its way up
    prefix: Sequence[str] = ()
    if from_login:
        from contrun.scheduler.local.logout import survival

        found = survival()
        if found.problem and submitting:
            return  # the submission may yet turn on linger, and then we can do better
        prefix = found.prefix
    arguments = [home.path, os.getpid() if submitting else 0]
    detach("contrun.supervise.dispatcher", arguments, home.host_folder / "dispatcher.log", prefix)


def wake(home: Home) -> None:
    """From a background process: have the dispatcher look at the queue now."""
    if running := _current_dispatcher(home):
        running.signal(WAKE)
    else:
        revive(home, from_login=False)


def revive(home: Home, from_login: bool = True) -> None:
    """Start a dispatcher if this host has active runs and none, as after a reboot."""
    if _current_dispatcher(home):
        return
    on_cluster = set(names_in(home.cluster_folder))
    for run in (home.run(one) for one in home.active_ids() if one not in on_cluster):
        with suppress(Exception):  # a run being made or removed, or someone else's read-only folder
            if run.owned_here and not run.on_cluster and os.access(run.path, os.W_OK):
                start_dispatcher(home, from_login=from_login)
                return
