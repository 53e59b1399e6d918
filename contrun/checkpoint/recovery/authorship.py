"""Whose a file can be, and whether anyone is at work on it. A job may share its folder with anyone."""

import fcntl
import os
import posixpath
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from contrun.base.machine import on_network
from contrun.base.tree import Entry, Listing, Tree
from contrun.checkpoint.saves import open_files
from contrun.checkpoint.storage import catalog
from contrun.code import file_names
from contrun.errors import ContrunError
from contrun.runtime import folders
from contrun.store import events
from contrun.store.run import Run
from contrun.store.state import RunState

Interval = tuple[float, float]

_TICK = 0.02  # the kernel stamps files from a clock that can be this far behind
_FILE_SERVER_SKEW = 2.0
_STILL, _STILL_ON_NETWORK = 2.0, 10.0


def attempt_times(state: RunState) -> list[Interval]:
    """When the run had a job. An end that nobody saw is put at the moment when it was noticed."""
    noticed = {one.number: one.at for one in state.every(events.Ended)}
    return [
        (one.created, (noticed[one.number] if one.lost_power else one.ended) or float("inf"))
        for one in state.attempts
    ]


def _within(entry: Entry, times: Iterable[Interval], slack: float) -> bool:
    moment = (entry.modified or entry.changed) / 1e9
    return any(began - slack <= moment <= ended + slack for began, ended in times)


def strangers(run: Run, state: RunState, tree: Tree, files: Sequence[tuple[str, Entry]]) -> set[str]:
    """The paths in volumes and live folders that this run can't have written, or that another plainly did.

    Where another run was active at the time, a file's folder decides: by whether it holds, or held in a
    checkpoint, a file from when this run was alone, or one from when it wasn't running.
    """
    shared = {(path, entry) for path, entry in files if not tree.owns(path)}
    if not shared:
        return set()
    slack = _FILE_SERVER_SKEW if any(on_network(tree.host_path(root)) for root in tree.roots) else _TICK
    own, others = attempt_times(state), _times_of_neighbours(run, tree)
    stored = (found[1].files for one in state.checkpoints if others and (found := catalog.stored(run, one)))
    seen = [*shared, *((path, one.entry) for files in stored for path, one in files.items())]
    homes: dict[tuple[bool, bool], set[str]] = defaultdict(set)
    for path, entry in (one for one in seen if one[1].kind != "folder"):
        homes[_within(entry, own, slack), _within(entry, others, slack)].add(file_names.save_of(path).home)
    ours, theirs = homes[True, False], homes[False, True]

    def is_a_strangers(path: str, entry: Entry) -> bool:
        if not _within(entry, own, slack):
            return True
        home = file_names.save_of(path, entry.kind == "folder").home
        return _within(entry, others, slack) and home not in ours and (bool(ours) or home in theirs)

    return {path for path, entry in shared if is_a_strangers(path, entry)}


def _times_of_neighbours(run: Run, tree: Tree) -> list[Interval]:
    roots = [os.path.realpath(tree.host_path(root)) for root in tree.roots if not tree.owns(root)]
    times: list[Interval] = []
    for other in run.home.all():
        with suppress(ContrunError):
            writable = map(os.path.realpath, folders.writable_folders(other) if other.id != run.id else ())
            if any(posixpath.commonpath([one, root]) in (one, root) for one in writable for root in roots):
                times += attempt_times(other.state())
    return times


def at_work(tree: Tree, listing: Listing, paths: Collection[str]) -> set[str]:
    """Those of `paths` that some process has open, or that are still changing. In doubt, one is.

    A folder counts if anything in it does.
    """
    tops = tuple(f"{path}/" for path in paths if listing[path].kind == "folder")
    watched = {path: entry for path, entry in listing.items() if path in paths or path.startswith(tops)}
    shared = [path for path in watched if not tree.owns(path)]
    remote = {point for point in set(map(tree.mount_of, watched)) if on_network(tree.mounts[point])}
    if remote.intersection(map(tree.mount_of, shared)):
        time.sleep(_STILL_ON_NETWORK)  # a writer on another machine shows only by its writes
    elif shared:
        newest = max(watched[path].changed for path in shared) / 1e9
        time.sleep(min(max(newest + _STILL - time.time(), 0), _STILL))
    busy = {path for path in shared if tree.entry(path) != watched[path]}
    unknown: dict[str, Entry] = {}
    for path, entry in watched.items():
        if entry.kind == "file":
            answer = None if tree.mount_of(path) in remote else _is_open(tree, path)
            busy |= {path} if answer else set()
            unknown |= {path: entry} if answer is None else {}
    busy |= open_files.open_on_this_machine(unknown)
    return {path for path in paths if path in busy or any(one.startswith(f"{path}/") for one in busy)}


def _is_open(tree: Tree, path: str) -> bool | None:
    """The kernel grants a write lease only on a file that no other process has open, whoever runs it."""
    try:
        with tree.open(path) as file:
            if not tree.owns(path) and os.getuid() not in (0, os.fstat(file.fileno()).st_uid):
                return True  # another user's, whose processes can't be seen
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # or an open meanwhile would end us with SIGIO
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except (BlockingIOError, FileNotFoundError):
        return True
    except OSError:
        return None
    return False
