"""One run's supervisor: it takes the next step that the journal calls for, until the run leaves its seat."""

import errno
import os
import sys
import time
from contextlib import suppress
from functools import partial

from loguru import logger

from contrun.checkpoint.pulse import while_moving
from contrun.errors import ContrunError, NoAnswer
from contrun.machine import Process, boot_id, host_name
from contrun.runtime.job import Launch, job_of
from contrun.store import moves
from contrun.store.durable import write_json
from contrun.store.home import Home
from contrun.store.outcome import Decision
from contrun.store.state import Attempt
from contrun.store.writer import Busy
from contrun.supervise.attempt import TICK, AttemptRunner
from contrun.supervise.context import Context
from contrun.supervise.daemon import Sleeper, adopt_environment, start_logging
from contrun.supervise.finish import finish, finish_stopped
from contrun.supervise.seat import LocalSeat, Seat
from contrun.views.notify import announce

_LIVE_SECONDS = 1.0
_RESERVE_SECONDS = 60.0
_FAILING_PATIENCES = 5


class Supervisor:
    def __init__(self, context: Context, seat: Seat, sleeper: Sleeper) -> None:
        self._context, self._seat, self._sleeper = context, seat, sleeper
        self._run, self._state = context.run, context.state
        self._published: dict[str, object] = {}
        self._announced: dict[str, str] = {}
        self._published_at = self._reserved_at = float("-inf")
        self._failing_since: float | None = None

    def run(self) -> None:
        while self._state.gpus is not None:
            try:
                if self._state.supervisor != Process.current():
                    self._context.record("supervisor", process=Process.current(), host=host_name())
                    self._context.journal.reserve()
                self._step()
                self._context.warn("waiting", None)
                self._failing_since = None
            except NoAnswer as error:
                self._hold_on(error.message)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._hold_on(f"the disk that holds {error.filename or self._run.path} is full")
                elif self._state.last and not self._state.last.cleared:
                    raise  # a fresh supervisor takes over the job
                else:
                    self._fail_between_attempts(error)
        self._publish()
        self._seat.leave()

    def _fail_between_attempts(self, error: Exception) -> None:
        """It may pass, as when a mount comes back. If it doesn't, the run must not hold its GPUs for ever."""
        words = str(error) if isinstance(error, OSError | ContrunError) else repr(error)
        obstacle, now = f"its next attempt can't be prepared: {words}", time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            logger.opt(exception=error).error("{}", obstacle)
        if self._context.requests("stop"):
            self._context.warn("waiting", None)
            finish_stopped(self._context)
        elif now - self._failing_since > _FAILING_PATIENCES * self._context.spec.watchdog.patience:
            self._context.warn("waiting", None)
            finish(self._context, "failed", obstacle, "start_failed")
        else:
            self._hold_on(obstacle)

    def _hold_on(self, obstacle: str) -> None:
        if self._state.warnings.get("waiting") != f"waiting, as {obstacle}":
            logger.warning(obstacle)
        self._context.warn("waiting", f"waiting, as {obstacle}")
        self._nap(1, None)

    def _step(self) -> None:
        last = self._state.last
        if last is None or last.followed:
            self._begin()
        elif not last.ended:
            runner = AttemptRunner(self._context, self._seat, job_of(self._run, last), self._nap)
            if runner.start():
                runner.see_through()
        elif not last.cleared:
            self._clear(last)
        elif last.decision is None:
            decision = self._decide()
            logger.info(f"{decision.action}: {decision.reason}")
            self._context.record("decided", number=last.number, decision=decision)
            announce(self._context)
        else:
            self._follow(last, last.decision)

    def _decide(self) -> Decision:
        from contrun.supervise.policy import decide

        return decide(self._context.spec, self._state)

    def _begin(self) -> None:
        context = self._context
        if context.requests("stop"):
            finish_stopped(context)
            return
        if not self._seat.confirm(None):
            context.enter("queued", "it lost its place before it could start")
            return
        context.enter("starting")
        launch, image, resumed_from = Launch(context.spec.command), self._state.image, None
        try:
            if self._state.attempts:
                self._back_up()
            self._lay_out_work()
            if (
                context.spec.checkpoint
                or context.spec.resume.mode == "on"
                or self._state.attempts
                or self._state.checkpoints
            ):
                from contrun.checkpoint.resume import before_attempt

                self._commit_kept()
                found = before_attempt(context)
                launch, image, resumed_from = (
                    Launch(found.command, found.env),
                    found.image or image,
                    found.resumed_from,
                )
        except NoAnswer:
            raise
        except ContrunError as error:
            from contrun.checkpoint.room import NoRoom

            if isinstance(error, NoRoom):
                raise NoAnswer(error.message) from error
            finish(context, "failed", str(error), "start_failed")
            return
        context.record(
            "attempt",
            number=len(self._state.attempts) + 1,
            host=host_name(),
            boot=boot_id(),
            gpus=self._state.gpus,
            image=image,
            resumed_from=resumed_from,
            launch=Launch(launch.command, launch.env, self._seat.heartbeat),
        )
        context.warn("supervisor", None)

    def _lay_out_work(self) -> None:
        """Give the run its own copy of the frozen code, or lay the code of `resume --code` over the old."""
        run, code, laid = self._run, self._run.frozen_code(self._state), self._state.latest("thawed")
        if not (run.spec.code and run.spec.code.live):
            run.work.mkdir(exist_ok=True)
        if code and (laid is None or laid["folder"] != code.name):
            from contrun.code.thaw import thaw

            earlier = code.with_name(laid["folder"]) if laid else run.frozen_code()
            replacing = earlier != code and bool(self._state.attempts)
            left_out = thaw(code, run.work, replacing, earlier if replacing else None)
            named = ", ".join(left_out[:3]) + (f" and {len(left_out) - 3:,} more" if left_out[3:] else "")
            text = f"--code left out {named}, so as not to replace or outdate what the job has written"
            self._context.warn("code-left-out", text if left_out else None)
            self._context.record("thawed", folder=code.name)

    def _clear(self, attempt: Attempt) -> None:
        from contrun.supervise.clearing import clear

        assert attempt.outcome
        if attempt.outcome.cause in ("completed", "stopped", "timeout") and not self._state.vacated:
            self._context.record("vacated")  # the closing checkpoint can take minutes
            self._seat.vacate()
        clear(self._context, attempt)

    def _back_up(self) -> None:
        """The spec or the user has asked for another attempt, so a backup that fails only warns."""
        from contrun.checkpoint import backup

        try:
            while_moving("backing up the job's files", lambda pulse: backup.take(self._context, pulse))
        except OSError as error:
            number = len(self._state.attempts) + 1
            self._context.warn(
                "backup", f"the job's files were not backed up before attempt {number}: {error}"
            )

    def _commit_kept(self) -> None:
        """Commit a container that was kept with the newest saves. Lack of room is waited out."""
        from contrun.checkpoint import kept, shelf
        from contrun.checkpoint.room import is_lacking
        from contrun.supervise.clearing import keep_container_files, try_saving

        last, settings = self._state.last, self._context.spec.checkpoint
        if not (last and last.kept and last.host == host_name() and settings and settings.commit):
            return
        kept.notice_removal(self._context, last)
        if not last.kept or shelf.way_back(self._state):
            return
        began = time.monotonic()
        if (error := try_saving(self._context, last)) is None:
            self._context.warn(f"kept-{last.number}", None)
            if not keep_container_files(self._context, job := job_of(self._run, last), saved=True):
                job.remove()
                self._context.record("cleared", number=last.number, kept=False)
        elif is_lacking(error):
            self._nap(10 * (time.monotonic() - began))  # each try may write until the disk is full
            raise NoAnswer(f"there is no room to commit what attempt {last.number} saved in its container")

    def _follow(self, attempt: Attempt, decision: Decision) -> None:
        assert attempt.outcome
        context, outcome = self._context, attempt.outcome
        self._settle_files(decision)
        if decision.action == "finish":
            finish(context, decision.state, outcome.summary, outcome.cause, attempt.exit_code)
            return
        if self._state.state != "starting":  # as when a restore waits for room
            context.enter("retrying", f"{outcome.summary}; {decision.reason}")
        delay = min(decision.delay, (attempt.ended or 0) + decision.delay - time.time())
        deadline = time.monotonic() + delay
        while not context.requests("stop") and not self._seat.must_move(decision):
            if time.monotonic() >= deadline and self._has_room(decision):
                break
            self._nap(min(max(deadline - time.monotonic(), 0) or 2, 2), None)
        if context.requests("stop"):
            finish_stopped(context)
        elif self._seat.must_move(decision):
            context.enter("queued", decision.reason)
        else:
            self._begin()

    def _settle_files(self, decision: Decision) -> None:
        """Undo the rollbacks that didn't help, and thin the backups of a run that has succeeded."""
        for number in decision.detail.get("undo", ()):
            if not moves.is_undone(self._state, number):
                from contrun.checkpoint.undo import undo

                spared = decision.detail.get("resume_from")
                while_moving("undoing a rollback", partial(undo, self._context, number, spared))
        if decision.action == "finish" and decision.state == "succeeded" and len(self._state.attempts) > 1:
            from contrun.checkpoint.backup import drop_twins

            with suppress(NoAnswer, OSError):
                while_moving("thinning the backups", partial(drop_twins, self._run))

    def _has_room(self, decision: Decision) -> bool:
        if decision.action != "wait_for_room":
            return True
        from contrun.checkpoint.resume import has_room

        return has_room(self._context)

    def _nap(self, seconds: float = TICK, until_gone: Process | None = None) -> None:
        now = time.monotonic()
        self._seat.tend()
        if self._state.warnings != self._announced:
            self._announced = dict(self._state.warnings)
            announce(self._context)
        if self._context.live != self._published and now - self._published_at >= _LIVE_SECONDS:
            self._published_at = now
            self._publish()
        if now - self._reserved_at >= _RESERVE_SECONDS:
            if self._reserved_at > float("-inf"):
                self._context.warn("supervisor", None)  # this one has held on where others crashed
            self._reserved_at = now
            self._context.journal.reserve()
        self._sleeper.sleep(seconds, until_gone)

    def _publish(self) -> None:
        self._published = dict(self._context.live)
        with suppress(OSError):
            write_json(self._run.path / "live.json", self._published, sync=False)


def main() -> None:
    """The run's id comes as an argument, or on stdin to a spare that was started ahead of need."""
    home, sleeper = Home(sys.argv[1]), Sleeper()
    os.chdir("/")
    if sys.argv[2:]:
        run_id = sys.argv[2]
    else:
        import docker  # noqa: F401  (this import is most of what a spare saves)

        import contrun.runtime.container  # noqa: F401

        run_id = sys.stdin.readline().strip()
    if not run_id or not (run := home.run(run_id)).exists():
        return
    with suppress(OSError), open(run.path / "supervisor.log", "ab") as log:
        os.dup2(log.fileno(), 2)
    start_logging()
    adopt_environment(run.private().environment)
    with suppress(Busy), Context(run, seconds=2) as context:
        Supervisor(context, LocalSeat(context), sleeper).run()


if __name__ == "__main__":
    main()
