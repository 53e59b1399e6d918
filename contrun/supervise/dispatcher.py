"""The dispatcher's life: one at a time for each host and state folder, and only while runs are active."""

import os
import signal
import sys
import time

from contrun.machine import Process
from contrun.store.home import Home
from contrun.store.locks import Lock
from contrun.supervise.crew import Crew
from contrun.supervise.daemon import Sleeper
from contrun.supervise.spawn import dispatcher_link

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
    sleeper, crew, lock = Sleeper(signal.SIGCHLD), Crew(home), _take_office(home)
    if lock is None:
        return
    if submitter:
        crew.keep_spare()
    patience = time.monotonic() + _SUBMISSION_SECONDS

    from contrun.supervise.queue import Queue

    queue = Queue(home, crew)
    while lock:
        if queue.refresh():
            submitter = None
            sleeper.sleep(queue.advance())
        elif submitter and submitter.alive() and time.monotonic() < patience:
            sleeper.sleep(0.2, submitter)
        else:
            queue.rest()
            crew.dismiss_spare()
            # Leave first and look again afterwards: a submitter that still saw us in office counts on it.
            dispatcher_link(home).unlink(missing_ok=True)
            lock.release()
            lock = _take_office(home) if queue.refresh() else None


if __name__ == "__main__":
    main()
