"""Gets a run's image ready, and journals how that went."""

from pathlib import Path

from contrun.errors import ContrunError
from contrun.runtime.image import Image, check_shell
from contrun.runtime.registry import runtime_of
from contrun.store import events
from contrun.store.run import Run
from contrun.store.writer import Writer
from contrun.supervise.finish import finish


def code_of(run: Run) -> Path | None:
    return run.work if run.spec.code and run.spec.code.live else run.frozen_code(run.state())


def prepare_one(run: Run) -> Image | ContrunError | None:
    try:
        with open(run.preparation_log, "ab", buffering=0) as out:
            return runtime_of(run.spec).prepare(run, code_of(run), out)
    except ContrunError as error:
        return error
    except Exception as error:
        from loguru import logger

        logger.exception("preparing failed")
        return ContrunError(f"preparing the run failed: {error!r}")


def note_prepared(writer: Writer, result: Image | ContrunError | None) -> None:
    try:
        if isinstance(result, ContrunError):
            raise result
        for text in check_shell(writer.run.spec, result) if result else ():
            writer.warn("no_shell", text)
    except ContrunError as error:
        finish(writer, "failed", str(error), "start_failed")
    else:
        writer.record(events.Prepared(result.id, result.cuda) if result else events.Prepared())
    writer.run.home.poke(writer.run)
