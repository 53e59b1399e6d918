"""A checkpoint now: from the supervisor of a running job, or taken here for a run that has ended."""

import time
from collections.abc import Callable

from contrun.base.keepalive import while_moving
from contrun.checkpoint.capture.at_rest import take_at_rest
from contrun.checkpoint.capture.monitor import NOT_CONFIGURED, REQUEST, Taken
from contrun.checkpoint.capture.snapshot import NotYet
from contrun.checkpoint.capture.take import rotate
from contrun.checkpoint.container import container_files
from contrun.errors import ContrunError
from contrun.runtime.registry import job_of
from contrun.store import requests
from contrun.store.run import Run
from contrun.store.writer import Busy, Writer

_SLOW = 3


def checkpoint_now(run: Run, say: Callable[[str], None] = lambda text: None) -> Taken:
    """The newest checkpoint and whether it is new, once the job's files allow one."""
    if run.spec.checkpoint is None:
        raise ContrunError(f"run {run.label} has no checkpoints set up", NOT_CONFIGURED)
    state = run.state()
    if not any(attempt.started for attempt in state.attempts):
        raise ContrunError(f"run {run.label} has not started, so it has saved nothing")
    if state.state == "queued":
        raise ContrunError(
            f"run {run.label} is waiting in the queue", "ask again once it runs, or stop it first"
        )
    taken = None if state.finished else _ask_supervisor(run, say)
    if taken:
        return taken
    entry, new = _take_here(run)
    return entry, new or entry.id not in {one.id for one in state.checkpoints}


def _ask_supervisor(run: Run, say: Callable[[str], None]) -> Taken | None:
    """None if the run ends first."""
    request, slow_at = requests.leave(run, REQUEST), time.monotonic() + _SLOW
    while True:
        pending = request.path.exists()
        if reply := request.take_reply():
            break
        if run.state().finished:
            return None
        if not pending:
            raise ContrunError("the supervisor could not answer", f"see `contrun checkpoints {run.id}`")
        if time.monotonic() > slow_at:
            say("waiting for the job's files to settle and be copied; Ctrl-C only stops the wait")
            slow_at = float("inf")
        time.sleep(0.2)
    if "error" in reply:
        raise ContrunError(reply["error"], reply.get("fix"))
    listed = run.state().checkpoints
    return next((one for one in listed if one.id == reply["id"]), listed[-1]), reply["new"]


def _take_here(run: Run) -> Taken:
    if not run.owned_here:
        raise ContrunError(f"run {run.label} belongs to {run.record.host}", "run this command there")
    with Writer(run, 30) as writer:
        state = writer.state
        if not state.finished:
            raise Busy(f"run {run.label} has just been resumed", "try again in a moment")
        for request in requests.pending(run, REQUEST):
            request.done()
        last = next(attempt for attempt in reversed(state.attempts) if attempt.started)
        if run.spec.checkpoint and run.spec.checkpoint.commit:
            container_files.notice_removal(writer, last)
        job = job_of(run, last)
        try:
            taken = while_moving(
                "the checkpoint", lambda keepalive: take_at_rest(writer, job, "request", keepalive)
            )
        except NotYet as busy:
            raise ContrunError(f"no checkpoint was taken: {busy}", busy.fix) from None
        rotate(writer)
        return taken
