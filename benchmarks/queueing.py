"""How long a card idles between two queued jobs, and how long a large sweep takes to submit.

    python -m benchmarks.queueing

It needs root, for a private engine and two users. The cards are the tests' stand-in.
"""

import statistics
import subprocess
import time
from contextlib import ExitStack, closing
from itertools import pairwise

from tests.rig.driver import Contrun
from tests.rig.engine import Engine
from tests.rig.images import PYTHON
from tests.rig.nvml import Nvml
from tests.rig.users import ordinary_users

JOBS = 12
SWEEP = 1000
# The sleep lets the supervisor settle, as it has under any real job.
STAMPED = "date +%s.%N; sleep 1; date +%s.%N"


def docker_start(engine):
    """From typing `docker run` to the job's first instruction."""
    delays = []
    for _ in range(JOBS):
        argv = ["docker", "-H", engine.host, "run", "--rm", "--gpus", "device=0", PYTHON, "date", "+%s.%N"]
        began = time.time()
        delays.append(float(subprocess.check_output(argv)) - began)
    return delays


def handovers(drivers):
    """From one job's last instruction to the next one's first, on a machine with one card."""
    matrix = {"N": list(range(JOBS // len(drivers)))}
    runs = [(one, run) for one in drivers for run in one.up_all(command=STAMPED, gpus=1, matrix=matrix)]
    for driver in drivers:
        driver("wait", "job", timeout=600)
    spans = sorted(tuple(map(float, driver.logs(run).split())) for driver, run in runs)
    return [later[0] - earlier[1] for earlier, later in pairwise(spans)]


def large_sweep(engine, nvml):
    """The time for `up`, and the dispatcher's CPU time each second while all its runs wait."""
    with Contrun(engine, env=nvml.env) as contrun:
        spec = contrun.spec(command="true", gpus=1, matrix={"N": list(range(SWEEP))})
        began = time.monotonic()
        runs = contrun.up_all(spec)
        submitted = time.monotonic() - began
        assert len(runs) == SWEEP
        contrun.wait_for(runs[-1], lambda record: "held by" in record["reason"])
        (dispatcher,) = (
            one for one in contrun.processes() if "contrun.supervise.dispatcher" in one.cmdline()
        )
        before = sum(dispatcher.cpu_times()[:2])
        time.sleep(5)
        return submitted, (sum(dispatcher.cpu_times()[:2]) - before) / 5


def row(what, values, target="", unit="s"):
    print(
        f"| {what} | {statistics.median(values):.2f} {unit} | {max(values):.2f} {unit} | {target} |",
        flush=True,
    )


def main():
    with ExitStack() as stack:
        engine = stack.enter_context(Engine.create()).load(PYTHON)
        nvml = stack.enter_context(closing(Nvml(1)))
        print("| measure | median | worst | target |\n|---|---|---|---|")
        plain = docker_start(engine)
        target = f"{statistics.median(plain) + 1:.2f} s"
        row("`docker run`, to the job's first instruction", plain)
        with Contrun(engine, env=nvml.env) as contrun:
            row("one job's exit to the next one's start", handovers([contrun]), target)
        with (
            ordinary_users(2) as users,
            Contrun(engine, user=users[0], env=nvml.env) as first,
            Contrun(engine, user=users[1], env=nvml.env, locks=first.locks) as second,
        ):
            row("the same, between two users", handovers([first, second]), target)
        nvml.occupy(0)
        submitted, load = zip(*(large_sweep(engine, nvml) for _ in range(3)), strict=True)
        row(f"submitting {SWEEP:,} runs", submitted, "3 s")
        row(
            f"the dispatcher's CPU time a second, {SWEEP:,} runs waiting",
            [one * 1000 for one in load],
            unit="ms",
        )


if __name__ == "__main__":
    main()
