"""`scripts/gpu-check` against the stand-in, which shows each job as the real card showed its like."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.gpu.check import recording
from tests.rig.images import PYTHON
from tests.rig.nvml import GB

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu-check"
WORKLOAD = Path(__file__).with_name("stand_in_workload.py")
H100 = {"name": "NVIDIA H100 80GB HBM3", "memory_total": 80 * GB, "power_limit": 700}
LOADS = {"busy": (100, 30, 600), "small": (100, 0, 600), "spin": (100, 0, 110)}
WIDE = bool(os.environ.get("CONTRUN_GPU_WIDE"))


def check(contrun, nvml, *arguments, code=0):
    """What the check prints, on a machine whose GPU 0 is a colleague's."""
    contrun.write("torch.py", "")
    argv = [SCRIPT, "--workload", WORKLOAD, "--python", sys.executable, "--image", PYTHON, "--patience", "1"]
    env = {"CONTRUN_VENV": sys.prefix, "PYTHONPATH": str(contrun.project), "TMPDIR": str(contrun.root)}
    process = contrun.spawn([*argv, "--save", "readings", *arguments], env=env, text=True)
    older = set(psutil.pids())
    while process.poll() is None:
        for pid in set(psutil.pids()) - older:
            with suppress(psutil.Error):
                job = psutil.Process(pid)
                if job.cmdline()[1:2] == ["workload.py"] and (WIDE or str(contrun.root) in job.cwd()):
                    use, traffic, power = LOADS.get(job.cmdline()[2], (0, 0, 70))
                    nvml.set(1, utilisation=use, memory_utilisation=traffic, power=power)
                    nvml.occupy(1, pid)
                    older.add(pid)
        time.sleep(0.3)
    out, err = process.communicate()
    assert process.returncode == code, out + err
    return out + err


@pytest.fixture(autouse=True)
def machine(nvml):
    nvml.reset(2, **H100)
    nvml.occupy(0, 1)


def test_it_says_what_held_and_saves_readings_that_play_back(nvml, host_contrun):
    contrun = host_contrun
    printed = check(contrun, nvml, *(() if WIDE else ("lease", "oom")))
    assert "Using GPU 1" in printed and "held    lease" in printed and "held    oom" in printed
    assert "In containers\nskipped" in printed
    (card,) = recording.replay(contrun.project / "readings/holding.jsonl")[-1].cards
    assert (card.name, card.uuid, card.processes[0].memory) == (H100["name"], recording.UUID, GB)
    log = (contrun.project / "readings/oom.log").read_text()
    assert "out of memory" in log and nvml.uuids[1] not in log
    assert not list(contrun.root.glob("gpu-check-*"))


def check_reports_a_failure(contrun, nvml, prefix, *arguments):
    broken = contrun.write("broken.py", "raise SystemExit('no luck')")
    printed = check(contrun, nvml, *arguments, "--workload", broken, "oom", code=1)
    assert "FAILED  oom" in printed and "0 held, 1 failed" in printed
    assert "no luck" in (contrun.project / f"readings/{prefix}oom.why.txt").read_text()


def test_it_reports_what_fails(nvml, host_contrun):
    check_reports_a_failure(host_contrun, nvml, "", "--runtime", "host")


@pytest.mark.wide
def test_it_runs_in_containers(nvml, contrun):
    if WIDE:
        assert "8 held" in check(contrun, nvml, "--runtime", "docker")
    check_reports_a_failure(contrun, nvml, "container-", "--runtime", "docker")


def test_it_takes_no_card_that_is_in_use(nvml, host_contrun):
    assert "GPU 0 is no whole card that is free" in check(host_contrun, nvml, "--gpu", "0", code=1)
