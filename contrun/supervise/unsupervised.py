"""The least that a run needs while its supervisor keeps crashing: a warning, a stop, and an end.

It stands in for code that is broken, so it imports little, and nothing here removes what a job has run in.
"""

import os
import time
from contextlib import suppress

from contrun.base.machine import host_name
from contrun.runtime.launcher import Launcher
from contrun.runtime.registry import job_of
from contrun.store import events, requests
from contrun.store.outcome import Cause, Decision, Ending, Outcome, State
from contrun.store.run import Run
from contrun.store.state import Attempt
from contrun.store.writer import Writer
from contrun.supervise.crashes import Crashes
from contrun.supervise.finish import finish

WARNING = "supervisor"

_PATIENCES = 5


def stand_in(writer: Writer, crashes: Crashes) -> None:
    """Call it again and again, whenever no supervisor holds the run."""
    run, last = writer.run, writer.state.last
    trouble, stops = crashes.describe(run, "supervisor"), requests.pending(run, "stop")
    if last and may_be_alive(run, last):
        if WARNING not in writer.state.warnings:
            text = f"{trouble}. The job runs on, but without watchdog or checkpoints; see {crashes.log}"
            writer.warn(WARNING, text)
        if stops:
            if not last.ending:
                writer.record(events.EndRequested(last.number, Ending("stopped", "stopped on request")))
            writer.enter("stopping", "stopped on request")
            stop_job(run, last, min(one.data.get("grace", run.spec.stop.grace) for one in stops))
    elif stops:
        _end(writer, "stopped", "stopped", "stopped on request")
        writer.warn(WARNING, f"{trouble}; see {crashes.log}")
    elif _hopeless(writer, crashes):
        fix = f"{crashes.log} has the details; once that is put right, submit or resume the run"
        _end(writer, "failed", "error" if _has_run(writer) else "start_failed", f"{trouble}\n  fix: {fix}")
    elif _has_run(writer) and WARNING not in writer.state.warnings:
        writer.warn(WARNING, f"{trouble}; see {crashes.log}")


def may_be_alive(run: Run, attempt: Attempt) -> bool:
    if attempt.ended or (attempt.host == host_name() and not attempt.on_this_boot()):
        return False
    launcher = Launcher(run.attempt_folder(attempt.number))
    if attempt.root and attempt.root.alive():
        return True
    if launcher.exit() and attempt.root:
        return False
    if not (attempt.started or attempt.container or launcher.claimed()):
        return False
    try:
        phase = job_of(run, attempt).status().phase
    except Exception:  # perhaps the very fault that the supervisor has
        return bool(attempt.started or launcher.claimed())
    return phase in ("running", "unknown") or (phase == "created" and launcher.claimed())


def stop_job(run: Run, attempt: Attempt, grace: float) -> None:
    """One step of a stop: the signal at first, and a kill once the grace is over."""
    launcher, name = Launcher(run.attempt_folder(attempt.number)), run.spec.stop.signal
    since = launcher.stopping_since()
    if since is None:
        launcher.expect_stop()
    elif time.time() - since >= min(grace, run.spec.stop.grace):
        name = "KILL"
    else:
        return
    if not launcher.send(name):
        job_of(run, attempt).signal(name)


def _has_run(writer: Writer) -> bool:
    mine = writer.state.attempts[writer.state.reopened_after :]
    return any(one.started or Launcher(writer.run.attempt_folder(one.number)).claimed() for one in mine)


def _hopeless(writer: Writer, crashes: Crashes) -> bool:
    """A run with work behind it is worth a longer wait, and a full disk is always waited out."""
    patience = _PATIENCES * writer.run.spec.watchdog.patience if _has_run(writer) else 0
    waited = time.monotonic() - crashes.since >= patience
    return crashes.lasting and waited and os.statvfs(writer.run.path).f_bavail > 0


def _end(writer: Writer, state: State, cause: Cause, reason: str) -> None:
    last = writer.state.last
    if last and not last.followed:
        launcher = Launcher(writer.run.attempt_folder(last.number))
        if not last.ended:
            claimed = launcher.claimed()
            launcher.expect_stop()  # so that a start which is still under way runs nothing
            if launcher.claimed() != claimed:
                return
            record = launcher.exit()
            done = record and record.code == 0 and not record.signalled and not last.ending
            summary = reason.partition("\n")[0]
            end_unseen(writer, Outcome("completed", "finished") if done else Outcome(cause, summary))
        if last.outcome and last.outcome.cause == "completed":
            state, cause, reason = "succeeded", "completed", last.outcome.summary
        if not last.cleared:
            ran = bool(last.started or launcher.claimed())
            if not ran:
                with suppress(Exception):
                    job_of(writer.run, last).remove()
            launcher.forget_secrets()
            writer.record(events.Cleared(last.number, kept=ran and last.container is not None))
        if not last.decision:
            writer.record(events.Decided(last.number, Decision("finish", reason, state)))
    if state == "failed":
        writer.warn(WARNING, None)
    finish(writer, state, reason, cause, last.exit_code if last else None)


def end_unseen(writer: Writer, outcome: Outcome) -> None:
    """Journal the end of the last attempt, which no supervisor saw."""
    attempt = writer.state.last
    assert attempt
    launcher = Launcher(writer.run.attempt_folder(attempt.number))
    ended, record = launcher.last_sign_of_life(attempt.started or attempt.created), launcher.exit()
    writer.record(
        events.Ended(
            attempt.number,
            ended=ended,
            seconds=ended - (attempt.started or ended),
            exit_code=record and record.code,
            outcome=outcome,
        )
    )
