"""After an attempt: keep all that it wrote, and only then remove its container. In doubt that stays."""

import shlex
from contextlib import suppress

from loguru import logger

from contrun.checkpoint.pulse import while_moving
from contrun.errors import ContrunError, NoAnswer
from contrun.machine import host_name
from contrun.runtime.job import Job, job_of
from contrun.runtime.launcher import Launcher
from contrun.store.state import Aftermath, Attempt
from contrun.supervise.context import Context
from contrun.text import printable


def clear(context: Context, attempt: Attempt) -> None:
    job, kept = job_of(context.run, attempt), False
    if attempt.host == host_name():
        if attempt.started or Launcher(context.run.attempt_folder(attempt.number)).claimed():
            try:
                job.hand_back()
            except NoAnswer:
                raise
            except ContrunError as error:
                context.warn("ownership", error.message)
            saved = context.spec.checkpoint is None or try_saving(context, attempt) is None
            _look_at_files(context, attempt)
            kept = keep_container_files(context, job, saved)
        if not kept:
            job.remove()
    context.record("cleared", number=attempt.number, kept=kept)


def try_saving(context: Context, attempt: Attempt) -> Exception | None:
    """Take the closing checkpoint, or return what kept it from being taken."""
    from contrun.checkpoint.keeper import after_attempt

    assert attempt.outcome
    try:
        after_attempt(context, job_of(context.run, attempt), attempt.outcome)
    except NoAnswer:
        raise
    except Exception as error:
        foreseen = isinstance(error, ContrunError | OSError)
        logger.opt(exception=not foreseen).error("the closing checkpoint failed: {}", error)
        context.warn("closing_checkpoint", f"the checkpoint after attempt {attempt.number} failed: {error}")
        return error
    context.warn("closing_checkpoint", None)
    return None


def _look_at_files(context: Context, attempt: Attempt) -> None:
    assert attempt.outcome
    if attempt.outcome.cause == "completed" or context.spec.resume.mode != "on":
        return
    from contrun.checkpoint import aftermath

    found = Aftermath(shared=True)  # files that can't be looked at aren't rolled back
    with suppress(ContrunError, OSError):
        found = while_moving(
            "looking at the job's files",
            lambda pulse: aftermath.look(context.run, context.state, attempt, pulse),
        )
    context.record("aftermath", number=attempt.number, aftermath=found)


def keep_container_files(context: Context, job: Job, saved: bool) -> bool:
    """Copy out what no commit holds, and say whether the container must stay as well.

    `saved` is False if the closing checkpoint failed.
    """
    if job.attempt.container is None:
        return False
    from contrun.checkpoint import container_files
    from contrun.runtime.container import ContainerJob

    assert isinstance(job, ContainerJob)
    number, settings = job.attempt.number, context.spec.checkpoint
    commits = bool(settings and settings.commit)
    if commits and not saved:  # the commit is tried again, and the next attempt starts from it
        _warn(context, job, job.written().results, "no commit of it could be made")
        return True
    written = job.written(layer=not (commits and _is_committed(context, number)))
    if not written.paths and not written.volumes:
        return False
    try:
        while_moving(
            "copying the container's files", lambda pulse: container_files.copy_out(job, written, pulse)
        )
    except container_files.NotCopied as error:
        _warn(context, job, [*written.results, *written.volumes], error.message)
        return True
    notable = container_files.notable(container_files.sizes(context.run, number), job.wrote_in_folders())
    if not notable or (commits and not written.volumes):
        return False
    # `docker cp` and `resume --set checkpoint.commit=true` need the last container itself.
    last = _is_last(context)
    _warn(context, job, notable, None, kept=last)
    return last


def _is_committed(context: Context, number: int) -> bool:
    """Whether a commit that the run goes on from holds the container as the attempt left it."""
    from contrun.checkpoint import retention, shelf

    state = context.state
    same = {
        one.get("id") for one in state.events if one["event"] == "nothing_newer" and one["number"] == number
    }
    return any(
        one.id in same or (one.attempt == number and one.detail.get("trigger") in shelf.AT_REST)
        for one in state.checkpoints
        if one.kind == "commit" and retention.is_good(one)
    )


def _is_last(context: Context) -> bool:
    from contrun.supervise.policy import decide

    return decide(context.spec, context.state).action == "finish"


def _warn(
    context: Context, job: Job, paths: list[str], why_not_copied: str | None, kept: bool = True
) -> None:
    """Journalled before the decision, so before any retry starts without these files."""
    from contrun.checkpoint.container_files import folder_of

    number, container = job.attempt.number, (job.attempt.container or "")[:12]
    first = printable(paths[0]) if paths else "/"
    more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
    text = f"attempt {number} wrote {first if paths else 'files'}{more} inside its container"
    if kept:
        text += f", which is kept: `docker cp {container}:{shlex.quote(first)} .` copies it out"
    text += f" ({why_not_copied})." if why_not_copied else f". A copy is in {folder_of(context.run, number)}."
    if not (context.spec.checkpoint and context.spec.checkpoint.commit and why_not_copied):
        retry = "Another attempt would start" if _is_last(context) else f"Attempt {number + 1} starts"
        text += f" {retry} without these files. Write results under /job, or set `checkpoint.commit`"
    context.warn(f"kept-{number}", text)
