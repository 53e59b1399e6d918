"""Checkpoints in a supervisor's loop: on a timer, on request, ahead of a leak, and when an attempt ends."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from contrun.checkpoint import notes, pace, pausing, retention, shelf
from contrun.checkpoint.pulse import Abandoned, Pulse, while_moving
from contrun.checkpoint.snapshot import NotYet
from contrun.checkpoint.taking import NothingSaved, Taker, rotate
from contrun.deadline import Background
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.job import Job
from contrun.store.outcome import Ending, Outcome
from contrun.store.requests import Request
from contrun.store.state import CheckpointEntry
from contrun.store.writer import Writer
from contrun.supervise.context import Context, LiveAttempt
from contrun.units import format_duration, format_size
from contrun.watch import observed as observations
from contrun.watch.observed import Observed

REQUEST = "checkpoint"
WARNING = "checkpoint"
NOT_CONFIGURED = "add `checkpoint: {paths: [FOLDER]}` to the spec"
_CLEAN_ENDS = {
    "completed": "success",
    **dict.fromkeys(("stopped", "timeout", "preempted", "recycled"), "stop"),
}

Taken = tuple[CheckpointEntry, bool]


class Observer(Protocol):
    @property
    def observed(self) -> Observed: ...


class Keeper:
    """A Monitor. Each try runs on a thread of its own, so a slow disk never holds up supervision."""

    def __init__(self, attempt: LiveAttempt, watcher: Observer) -> None:
        self._attempt, self._context, self._watcher = attempt, attempt.context, watcher
        self._taker = Taker(self._context, attempt.job, self._describe, running=True)
        self._every, self._settle = self._taker.settings.every, self._taker.settle
        self._trail = pace.Trail()
        self._task: Background[Taken | None] | None = None
        self._pulse = Pulse()
        self._serving: list[Request] = []
        self._asked: dict[Request, float] = {}
        self._due: float | None = None
        self._began = self._next_try = 0.0
        self._waiting_since: float | None = None
        self._last_save = attempt.job.attempt.started or time.time()
        self._save_gap = 0.0
        self._tidy_at = 0.0
        if pausing.may_be_left_paused(attempt.job):
            self._task = Background("unpausing", lambda: pausing.unpause(attempt.job, self._pulse))

    def tick(self, now: float) -> Ending | None:
        requests = self._context.requests(REQUEST)
        if self._context.spec.checkpoint is None:
            for request in requests:
                request.done({"error": "this run has no checkpoints set up", "fix": NOT_CONFIGURED})
            return None
        self._asked = {request: self._asked.get(request, now) for request in requests}
        self._trail.note(time.time(), self._watcher.observed.position)
        notes.note_restart(self._context, self._attempt.number, self._watcher.observed, self._trail.positions)
        if self._task is None:
            self._start_if_due(now)
        elif self._task.done:
            task, self._task = self._task, None
            return self._conclude(task, now)
        elif self._pulse.stalled:
            self._fail(NoAnswer("the file system has stopped answering"), now)
        return None

    def close(self) -> None:
        self._pulse.abandon()
        if self._task is not None:
            with suppress(Exception):
                self._task.result(60)
        if self._task is None or self._task.done:
            self._taker.discard()

    def _start_if_due(self, now: float) -> None:
        if self._due is None:
            self._due = now + self._first_wait()
        observed = self._watcher.observed
        undecided = observed.nan_since is not None and not observed.nan_sustained
        leaking = self._memory_is_short(2 * max(self._every, self._save_gap) + 6 * self._settle)
        wanted = (now >= self._due or leaking) and not (undecided and now < self._due + self._every)
        unseen = self._asked.keys() - self._serving
        if unseen or ((wanted or self._asked) and now >= self._next_try):
            self._waiting_since = now if self._waiting_since is None else self._waiting_since
            patient = now - self._waiting_since < 3 * self._settle
            self._serving, self._began, self._pulse = list(self._asked), now, Pulse()
            trigger = "request" if self._serving else "periodic"
            self._task = Background("a checkpoint", lambda: self._take(trigger, patient))
        elif now >= self._tidy_at and self._waiting_since is None and self._expired():
            self._tidy_at, self._pulse = now + self._every, Pulse()
            self._task = Background("rotation", self._rotate)

    def _first_wait(self) -> float:
        """Counted from the last checkpoint, so that a job that often fails still gets them."""
        state = self._context.state
        since = (
            state.checkpoints[-1].created if state.checkpoints else state.attempts[0].started or time.time()
        )
        return min(max(self._every - (time.time() - since), 2 * self._settle), self._every)

    def _take(self, trigger: str, patient: bool) -> Taken:
        taken = self._taker.take(trigger, self._pulse, patient)
        if taken[1]:
            self._rotate()
        return taken

    def _expired(self) -> list[CheckpointEntry]:
        seen, keep = self._watcher.observed, self._taker.settings.keep
        return retention.expired(
            self._context.state.checkpoints, keep, seen.finite_at, seen.nan_since is not None
        )

    def _rotate(self) -> None:
        from loguru import logger

        seen = self._watcher.observed
        try:
            rotate(self._context, seen.finite_at, seen.nan_since is not None)
        except (ContrunError, OSError) as error:
            logger.warning("old checkpoints were not removed: {}", error)

    def _describe(self, saved: float) -> Mapping[str, Any]:
        return notes.describe(self._watcher.observed, saved, self._trail.at(saved))

    def _conclude(self, task: Background[Taken | None], now: float) -> Ending | None:
        try:
            taken = task.result()
        except NotYet as busy:
            self._wait_on(busy, now)
            return None
        except pausing.Stranded as error:
            # Only a kill thaws it. The closing commit keeps all of its files.
            return Ending("engine_restart", error.message, {"grace": 0})
        except NothingSaved as nothing:
            self._answer({"error": nothing.message, "fix": nothing.fix})
            self._finish_round(now)
            overdue = nothing.fix and self._context.state.running_time(time.time()) > 3 * self._every
            self._context.warn(WARNING, f"no checkpoint yet: {nothing.message}" if overdue else None)
            return None
        except Exception as error:
            self._fail(error, now)
            self._finish_round(now)
            self._next_try = now + min(self._every, 60)
            return None
        if taken is None:
            return None
        entry, new = taken
        self._answer({"id": entry.id, "new": new})
        self._context.warn(WARNING, None)
        self._finish_round(now)
        return self._recycle(entry) if new else None

    def _finish_round(self, now: float) -> None:
        self._due, self._waiting_since = max(self._began + self._every, now + self._every / 2), None
        self._next_try = now + max(self._settle / 2, self._cost(now))

    def _cost(self, now: float) -> float:
        """A pause that keeps repeated looks at a huge folder cheap. A tick's own length doesn't count."""
        return min(5 * max(now - self._began - 1, 0), self._every / 4)

    def _wait_on(self, busy: NotYet, now: float) -> None:
        self._next_try = self._began + self._settle / 4 + self._cost(now)
        for request in self._serving:
            if self._began - self._asked.get(request, now) > 5 * self._settle:
                request.done({"error": f"no checkpoint was taken: {busy}", "fix": busy.fix})
        if self._waiting_since is not None and now - self._waiting_since > max(self._every, 5 * self._settle):
            self._context.warn(WARNING, f"checkpoints are held up: {busy.steady}; {busy.fix}")

    def _answer(self, reply: dict[str, Any]) -> None:
        for request in self._serving:
            try:
                request.done(reply)
            except OSError:
                request.done()
        self._serving = []

    def _fail(self, error: Exception, now: float) -> None:
        message, fix = _explained(error)
        self._context.warn(WARNING, "; ".join(filter(None, (f"no checkpoint was taken: {message}", fix))))
        self._serving = list(self._asked)
        self._answer({"error": f"no checkpoint was taken: {message}", "fix": fix})

    def _memory_is_short(self, horizon: float) -> bool:
        resume = self._context.spec.resume
        if not resume.recycle or resume.mode == "off" or notes.FROM_ZERO in self._context.state.warnings:
            return False
        return pace.memory_is_short(self._watcher.observed, horizon, self._context.live.get("eta"))

    def _recycle(self, entry: CheckpointEntry) -> Ending | None:
        """End the attempt if this save is fresh, and the one after next might come too late."""
        saved = entry.detail.get("model_saved")
        if saved is None or saved <= self._last_save:
            return None
        self._save_gap, self._last_save = saved - self._last_save, saved
        fresh = entry.created - saved <= 3 * self._settle + 2
        if not (
            fresh
            and retention.is_good(entry)
            and self._memory_is_short(2 * self._save_gap + 6 * self._settle + 5)
        ):
            return None
        seen = self._watcher.observed
        limit, left = format_size(seen.memory_limit or 0), format_duration(seen.memory_time_left or 0)
        reason = f"its memory would have reached {limit} in {left}, so it was restarted just after a save"
        return Ending("recycled", reason, {"checkpoint": entry.id, "memory": seen.memory})


def _explained(error: Exception) -> tuple[str, str | None]:
    from loguru import logger

    if isinstance(error, ContrunError):
        return error.message, error.fix
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error), None
    if not isinstance(error, NotYet | Abandoned):
        logger.opt(exception=error).error("a checkpoint failed")
    return str(error) or type(error).__name__, None


def take_at_rest(writer: Writer, job: Job, trigger: str, pulse: Pulse) -> Taken:
    """A checkpoint of an attempt that has ended."""
    seen = observations.load(writer.run, job.attempt.number)

    def describe(saved: float) -> dict[str, Any]:
        # The job's last step is that of its save only if it saved as it ended.
        at_the_end = trigger != "crash" and saved >= (seen.last_progress or 0) - 2
        return notes.describe(seen, saved, seen.position if at_the_end else None)

    taker = Taker(writer, job, describe, running=False)
    try:
        return taker.take(trigger, pulse)
    finally:
        taker.discard()


def after_attempt(context: Context, job: Job, outcome: Outcome) -> None:
    """Keep what an ended attempt leaves, before its container goes. It may be called again.

    Raises NoAnswer if the engine is away, as the container must then stay until a later call.
    """
    settings = context.spec.checkpoint
    if settings is None or job.attempt.started is None:
        return
    seen = observations.load(context.run, job.attempt.number)
    notes.note_restart(context, job.attempt.number, seen, [])
    trigger = _CLEAN_ENDS.get(outcome.cause, "crash")
    done = any(
        one.attempt == job.attempt.number and one.detail.get("trigger") in shelf.AT_REST
        for one in context.state.checkpoints
    )

    def work(pulse: Pulse) -> None:
        if outcome.cause != "start_failed" and not done:
            _take_last(context, job, trigger, pulse)
        if outcome.cause == "nan" or seen.nan_sustained:
            notes.note_nan(context, job.attempt.number, seen)
        if outcome.cause == "bad_checkpoint" and not outcome.stepped:
            notes.note_unloadable(context, job.attempt.number)
        pulse.beat(3600)
        with suppress(ContrunError, OSError):
            rotate(context, None if trigger == "success" else seen.finite_at, seen.nan_since is not None)

    while_moving("the attempt's last checkpoint", work)


def _take_last(context: Context, job: Job, trigger: str, pulse: Pulse) -> None:
    try:
        entry, new = take_at_rest(context, job, trigger, pulse)
        if not new:
            context.record("nothing_newer", number=job.attempt.number, id=entry.id)
        context.warn(WARNING, None)
    except NothingSaved as nothing:
        news = nothing.fix and trigger != "crash"  # a job may crash before it has made its folder
        context.warn(WARNING, f"no checkpoint was taken: {nothing.message}" if news else None)
    except NoAnswer:
        raise
    except (ContrunError, NotYet, OSError) as error:
        if context.spec.checkpoint and context.spec.checkpoint.commit:
            raise  # so that the container, which holds the only copy, is kept
        if trigger == "crash" and isinstance(error, NotYet):
            return  # a torn save is dealt with before the next attempt
        message, fix = _explained(error)
        context.warn(
            WARNING,
            "; ".join(filter(None, (f"no checkpoint was taken at the attempt's end: {message}", fix))),
        )
