"""Gets one submission's images ready, away from any terminal, so that a disconnect can't cut a pull."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from contrun.errors import ContrunError
from contrun.runtime import image, request
from contrun.store.home import Home
from contrun.store.locks import Lock
from contrun.store.run import Run
from contrun.store.writer import Writer
from contrun.supervise import spawn
from contrun.supervise.daemon import adopt_environment, start_logging
from contrun.supervise.finish import finish


def unprepared(runs: Sequence[Run]) -> Iterator[Run]:
    for run in runs:
        with suppress(ContrunError):  # removed meanwhile
            if run.exists() and not (state := run.state()).finished and not state.prepared:
                yield run


def _code(run: Run) -> Path | None:
    return run.work if run.spec.code and run.spec.code.live else run.frozen_code(run.state())


def prepare_one(run: Run) -> image.Image | ContrunError | None:
    from contrun.repro.prepare import prepare

    try:
        with open(run.preparation_log, "ab", buffering=0) as out:
            image_id = prepare(run, _code(run), out)
        return (
            image.find(run.home, run.record.engine, image_id, for_gpus=run.spec.gpus.wanted)
            if image_id
            else None
        )
    except ContrunError as error:
        return error
    except Exception as error:
        from loguru import logger

        logger.exception("preparing failed")
        return ContrunError(f"preparing the run failed: {error!r}")


def prepare_runs(runs: Sequence[Run]) -> None:
    results: dict[str, image.Image | ContrunError | None] = {}
    for run in unprepared(runs):
        spec = run.spec
        key = repr(
            (
                spec.image,
                spec.build,
                spec.setup,
                spec.gpus.wanted,
                _code(run),
                spec.setup and (spec.volumes, spec.env, spec.workdir),
            )
        )
        if key not in results:
            results[key] = prepare_one(run)
        if run.exists():
            with Writer(run, seconds=30) as writer:
                if not writer.state.finished:
                    note_prepared(writer, results[key])


def note_prepared(writer: Writer, result: image.Image | ContrunError | None) -> None:
    try:
        if isinstance(result, ContrunError):
            raise result
        for text in request.check_shell(writer.run.spec, result) if result else ():
            writer.warn("no_shell", text)
    except ContrunError as error:
        finish(writer, "failed", str(error), "start_failed")
    else:
        writer.record("prepared", image=result and result.id, cuda=result and result.cuda)
    writer.run.home.poke(writer.run)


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


if __name__ == "__main__":
    main()
