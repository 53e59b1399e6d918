"""Running one case, and reading what became of it."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

from benchmarks.hangs.cases import Case
from contrun.runtime.registry import job_of
from contrun.store.home import Home
from contrun.store.log import Log
from tests.rig import images
from tests.rig.polling import eventually

_CARDS = {
    "spinning": {"utilisation": 100, "memory_utilisation": 0, "power": 70},
    "working": {"utilisation": 100, "memory_utilisation": 60, "power": 230},
    "idle": {"utilisation": 0, "memory_utilisation": 0, "power": 50},
}
_PLACE = re.compile(r"([\w.-]+\.py):(\d+)")
_LONGEST_HEALTHY, _LONGEST_HUNG = 150, 45  # times the patience


@dataclass(frozen=True)
class Result:
    case: Case
    verdict: str  # the tier that ended it, any other cause, `warned`, or `unnoticed`
    killed: bool = False
    seconds: float | None = None  # from the job's last output to the verdict
    blamed: tuple[str, int] | None = None

    @property
    def noticed(self):
        return self.killed or self.verdict == "warned"

    @property
    def right_line(self):
        return self.blamed in self.case.right_lines if self.case.right_lines else None


def cards_of(case):
    return (case.option("gpus") or "").split()


def run_cases(contrun, cases, patience, nvml=None, at_once=None):
    numbers = count()
    cards = [{next(numbers): _CARDS[kind] for kind in cards_of(case)} for case in cases]
    with ThreadPoolExecutor(at_once or len(cases)) as pool:
        return list(pool.map(lambda case, own: _run_case(contrun, case, patience, nvml, own), cases, cards))


def _run_case(contrun, case, patience, nvml, cards):
    """Only `patience` is set. `resume: off` keeps it to one attempt, and tells the watchdog nothing."""
    keys = {"env": {}}
    if needs := case.option("needs"):
        keys |= {"image": images.TF14} if needs == "tf" else images.torch_keys()
    keys["env"]["PATIENCE"] = str(patience)
    if ports := case.option("ports"):
        keys["ports"] = ports.split()
    if cards:
        keys["gpus"] = list(cards)
    for name, text in case.files.items():
        contrun.write(f"{case.name}/{name}", text.encode())
    watchdog = {"patience": f"{patience}s"}
    run_id = contrun.up(
        name=case.name, code=case.name, command=case.command, watchdog=watchdog, resume="off", **keys
    )
    run = Home(contrun.home).run(run_id)
    eventually(lambda: run.state().last and run.state().last.started, "the job to start")
    for card, readings in cards.items():
        nvml.set(card, **readings)
    if how := case.option("hold"):
        _hold(contrun, run, how, 12 * patience)
    warning, outputs = _follow(run, case, patience)
    attempt = run.state().last
    if attempt.outcome is None:
        contrun("stop", run_id)
        place = _PLACE.search(warning or "")
        return Result(case, "warned" if warning else "unnoticed", blamed=place and (place[1], int(place[2])))
    outcome = attempt.outcome
    if outcome.cause != "hang":
        return Result(case, outcome.cause, killed=outcome.cause == "nan")
    frame = outcome.detail.get("frame")
    seconds = attempt.ending_at - max(
        when for when in (attempt.started, *outputs) if when < attempt.ending_at
    )
    blamed = frame and (os.path.basename(frame["file"]), frame["line"])
    return Result(case, attempt.ending.detail["tier"], True, seconds, blamed)


def _follow(run, case, patience):
    """Wait for the end, or until plainly none comes. Returns any warning, and the times of output."""
    log, outputs, began, warning = Log(run, 1), set(), time.monotonic(), None
    longest = (_LONGEST_HEALTHY if case.kind == "healthy" else _LONGEST_HUNG) * patience + 60
    # A warning is the verdict once it has held past the time at which a job might have been ended.
    enough = {"warned": 12 * patience, None: _LONGEST_HUNG * patience}.get(case.verdict, longest)
    while not (state := run.state()).finished:
        outputs.add(log.path.stat().st_mtime)
        warning = state.warnings.get("hang") or state.warnings.get("quiet")
        if time.monotonic() - began > (enough if warning else longest) and not state.last.ending:
            break
        time.sleep(0.3)
    return warning, outputs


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
