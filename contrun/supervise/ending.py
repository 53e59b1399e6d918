"""Diagnoses an attempt whose processes are gone, and journals its end."""

from loguru import logger

from contrun.base.machine import host_name
from contrun.base.text import printable
from contrun.runtime.job import JobStatus
from contrun.runtime.launcher import Launcher
from contrun.runtime.registry import job_of
from contrun.store import events
from contrun.store.context import Context
from contrun.store.outcome import Outcome
from contrun.store.state import Attempt


def record_end(context: Context, attempt: Attempt, status: JobStatus, seconds: float | None) -> None:
    """`seconds` is its running time, or None if it ended while no supervisor was looking."""
    launcher, ended = Launcher(context.run.attempt_folder(attempt.number)), context.clock.time()
    if seconds is None:
        ended = launcher.last_sign_of_life(attempt.started) if attempt.started else ended
        seconds = ended - (attempt.started or ended)
    outcome, wrote = _diagnose(context, attempt, status), None
    if context.spec.resume.mode == "auto" and outcome.cause not in ("completed", "stopped"):
        if not (attempt.started or launcher.claimed()):
            wrote = False
        elif attempt.host == host_name():
            wrote = job_of(context.run, attempt).wrote_files()
    logger.info(f"attempt {attempt.number} ended with {status.exit_code}: {outcome.cause}: {outcome.summary}")
    context.record(
        events.Ended(
            attempt.number,
            ended=ended,
            seconds=seconds,
            exit_code=status.exit_code,
            outcome=outcome,
            wrote_files=wrote,
            lost_power=not attempt.on_this_boot(),
        )
    )
    for index, text in enumerate(outcome.warnings):
        context.warn(f"outcome-{index}", text)
    if outcome.cause == "completed" and (names := launcher.leftovers()):
        context.warn(
            "leftovers",
            f"the command left {printable(', '.join(sorted(set(names))[:5]))} running in the background, "
            "which ended with it; if that was the real work, end the script with `wait`",
        )


def _diagnose(context: Context, attempt: Attempt, status: JobStatus) -> Outcome:
    from contrun.diagnose.conclude import conclude

    try:
        return conclude(context.run, attempt, status)
    except Exception:  # whatever the job printed, its run must be able to end
        logger.exception("the diagnosis failed")
    if attempt.ending:
        return Outcome(attempt.ending.cause, attempt.ending.reason)
    done = status.exit_code == 0 and not status.interrupted
    return Outcome("completed" if done else "error", f"exited with code {status.exit_code}")
