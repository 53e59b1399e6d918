"""The dispatcher's life: one at a time for each host and state folder, and only while runs are active."""

import os
import signal
import sys
import time
from contextlib import suppress

from contrun.base.machine import Process, host_name
from contrun.scheduler.local.children import Children
from contrun.scheduler.local.spawn import dispatcher_link
from contrun.store.home import Home
from contrun.store.locks import Lock
from contrun.supervise.daemon import Sleeper

_SUBMISSION_SECONDS = 20.0


def _take_office(home: Home) -> Lock | None:
    lock = Lock.take(home.lock_folder("dispatcher"))
    if lock:
        home.host_folder.mkdir(parents=True, exist_ok=True)
        dispatcher_link(home).unlink(missing_ok=True)
        dispatcher_link(home).symlink_to(" ".join(map(str, Process.current())))
    return lock


def main() -> None:
    """The second argument is the pid of a command that is about to submit, or 0."""
    home, submitter = Home(sys.argv[1]), Process.of(int(sys.argv[2]))
    os.chdir("/")
    sleeper, children, lock = Sleeper(signal.SIGCHLD), Children(home), _take_office(home)
    if lock is None:
        return
    try:
        _serve(home, submitter, sleeper, children, lock)
    except Exception as error:
        children.dismiss_spare()
        _tell_runs(home, error)
        raise


def _tell_runs(home: Home, error: Exception) -> None:
    """Each command starts another dispatcher. If that one crashes too, `why` and `stop` must still work."""
    from contrun.store import requests
    from contrun.store.durable import write_json
    from contrun.store.writer import Writer
    from contrun.supervise.crashes import Crashes
    from contrun.supervise.finish import finish_stopped
    from contrun.supervise.unsupervised import stand_in

    log, reasons = home.host_folder / "dispatcher.log", {}
    crashes = Crashes(f"{type(error).__name__}: {error}", log, 1, time.monotonic())
    for run in home.active():
        if not run.owned_here or run.on_cluster:
            continue
        with suppress(Exception), Writer(run) as writer:  # a run that has a supervisor is busy
            if writer.state.gpus is not None:
                stand_in(writer, crashes)
            elif not writer.state.finished and requests.pending(run, "stop"):
                finish_stopped(writer)
            else:
                reasons[run.id] = f"{crashes.describe(run, 'dispatcher')}; see {log}"
                if not writer.state.prepared:  # or it would seem to be getting its image
                    writer.warn("waiting", reasons[run.id])
    write_json(home.queue_file(host_name()), reasons, sync=False)


def _serve(
    home: Home, submitter: Process | None, sleeper: Sleeper, children: Children, lock: Lock | None
) -> None:
    if submitter:
        children.keep_spare()
    patience = time.monotonic() + _SUBMISSION_SECONDS

    from contrun.scheduler.local.queue import Queue

    queue = Queue(home, children)
    while lock:
        if queue.refresh():
            submitter = None
            sleeper.sleep(queue.advance())
        elif submitter and submitter.alive() and time.monotonic() < patience:
            sleeper.sleep(0.2, submitter)
        else:
            queue.rest()
            children.dismiss_spare()
            # Leave first and look again afterwards: a submitter that still saw us in office counts on it.
            dispatcher_link(home).unlink(missing_ok=True)
            lock.release()
            lock = _take_office(home) if queue.refresh() else None
