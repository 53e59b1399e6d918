"""Gets one submission's images ready, away from any terminal, so that a disconnect can't cut a pull."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from contrun.errors import ContrunError
from contrun.runtime.image import Image
from contrun.scheduler.local import spawn
from contrun.store.home import Home
from contrun.store.locks import Lock
from contrun.store.run import Run
from contrun.store.writer import Writer
from contrun.supervise.daemon import adopt_environment, start_logging
from contrun.supervise.preparation import code_of, note_prepared, prepare_one


def unprepared(runs: Sequence[Run]) -> Iterator[Run]:
    for run in runs:
        with suppress(ContrunError):  # removed meanwhile
            if run.exists() and not (state := run.state()).finished and not state.prepared:
                yield run


def prepare_runs(runs: Sequence[Run]) -> None:
    results: dict[str, Image | ContrunError | None] = {}
    for run in unprepared(runs):
        spec = run.spec
        key = repr(
            (
                spec.image,
                spec.build,
                spec.setup,
                spec.gpus.wanted,
                code_of(run),
                spec.setup and (spec.volumes, spec.env, spec.workdir),
            )
        )
        if key not in results:
            results[key] = prepare_one(run)
        if run.exists():
            with Writer(run, seconds=30) as writer:
                if not writer.state.finished:
                    note_prepared(writer, results[key])


def _give_up_when_unwanted(runs: Sequence[Run]) -> None:
    while next(unprepared(runs), None):
        time.sleep(1)
    time.sleep(1)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> None:
    home, submission = Home(sys.argv[1]), sys.argv[2]
    os.chdir("/")
    lock = Lock.take(home.lock_folder(f"prepare-{submission}"))
    runs = home.submission(submission)
    if lock is None or not runs:
        return
    start_logging()
    adopt_environment(runs[0].private().environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_give_up_when_unwanted, args=(runs,), daemon=True).start()
    with suppress(KeyboardInterrupt):
        prepare_runs(runs)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    lock.release(remove=True)
    spawn.wake(home)
