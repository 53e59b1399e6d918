"""Running one case, and reading what became of it."""

import os
import signal
import time
from dataclasses import dataclass

from benchmarks.hangs.cases import PROGRAMS, Case
from contrun.runtime.job import job_of
from contrun.store.home import Home
from contrun.store.log import Log
from contrun.watch import evidence
from tests.rig import images
from tests.rig.polling import eventually

PATIENCES = {"blocked": 1, "collective": 5, "waiting": 8}


@dataclass(frozen=True)
class Result:
    case: Case
    cause: str | None  # None: it was still running when time was up
    tier: str | None = None
    seconds: float | None = None  # from the job's last step to the verdict
    threshold: float | None = None
    blamed: tuple[str, int] | None = None

    @property
    def right_line(self):
        return self.blamed in self.case.right_lines if self.case.right_lines else None


def run_case(contrun, case, patience, nvml=None, card=0):
    """Only `patience` is set. `resume: off` keeps it to one attempt, and tells the watchdog nothing."""
    keys = {"env": {}, **case.keys}
    if case.needs:
        keys |= {"image": images.TF14} if case.needs == "tf" else images.torch_keys()
    keys["env"]["PATIENCE"] = str(patience)
    if case.gpu:
        keys["gpus"] = [card]
    for path in PROGRAMS.glob("*.py"):
        contrun.write(f"{case.name}/{path.name}", path.read_bytes())
    watchdog = {"patience": f"{patience}s"}
    run_id = contrun.up(
        name=case.name, code=case.name, command=case.command, watchdog=watchdog, resume="off", **keys
    )
    run = Home(contrun.home).run(run_id)
    eventually(lambda: run.state().last and run.state().last.started, "the job to start")
    if case.gpu:
        nvml.set(card, **case.gpu)
    if case.hold:
        _hold(contrun, run, case.hold, 12 * patience)
    last_step = _follow(run, time.monotonic() + 30 * patience + 120)
    attempt = run.state().last
    if attempt.outcome is None:
        contrun("stop", run_id)
        return Result(case, None)
    found = evidence.load(run, 1)
    if attempt.outcome.cause != "hang":
        return Result(case, attempt.outcome.cause)
    frame = found.own_frame
    blamed = frame and (os.path.basename(frame.file), frame.line)
    return Result(case, "hang", found.tier, attempt.ending_at - last_step, found.threshold, blamed)


def _follow(run, deadline):
    """Wait for the end, and return when the job last printed a step, by this process's own clock."""
    log, steps, last_step = Log(run, 1), 0, None
    while time.monotonic() < deadline and not run.state().finished:
        written = log.path.stat().st_mtime
        if (count := log.tail().count(b"step ")) != steps:
            steps, last_step = count, written
        time.sleep(0.2)
    return last_step


def _hold(contrun, run, how, seconds):
    eventually(lambda: b"ready to be held" in Log(run, 1).tail(), "the job to be ready")
    attempt = run.state().last
    if how == "pause":
        contrun.engine.client.api.pause(attempt.container)
        time.sleep(seconds)
        contrun.engine.client.api.unpause(attempt.container)
        return
    pids = job_of(run, attempt).pids()
    for number, pause in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
        for pid in pids:
            os.kill(pid, number)
        time.sleep(pause)
