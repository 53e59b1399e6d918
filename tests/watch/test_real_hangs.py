"""The benchmark's programs as tests: the right verdict, tier and line. How soon is the benchmark's to say."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.hangs.cases import HEALTHY, HUNG
from benchmarks.hangs.trial import run_case
from tests.rig.system import REPO

pytestmark = pytest.mark.slow

PATIENCE = 1.5
CASES = {case.name: case for case in (*HEALTHY, *HUNG)}


def check(contrun, cases, nvml=None):
    with ThreadPoolExecutor(len(cases)) as pool:
        results = list(
            pool.map(lambda case: run_case(contrun, case, PATIENCE, nvml, int(bool(case.tier))), cases)
        )
    found = {one.case.name: (one.cause, one.tier, one.right_line is not False) for one in results}
    assert found == {case.name: ("hang" if case.tier else "completed", case.tier, True) for case in cases}


def test_every_hung_program_is_caught_at_its_line(contrun, nvml, tf14_image, torch_keys):
    check(contrun, HUNG[::-1], nvml)


def test_no_healthy_look_alike_is_killed(contrun, nvml):
    check(contrun, HEALTHY, nvml)


def test_on_the_host_as_an_ordinary_user(make_contrun, users):
    names = (
        "download",
        "only_files",
        "stopped",
        "keeps_printing",
        "lock_held_at_fork",
        "heartbeat",
        "full_pipe",
    )
    check(make_contrun(user=users[0]), [CASES[name] for name in names])


def test_the_gan_that_goes_quiet_at_iteration_14(make_contrun, engine, users, tf14_image, nvml):
    contrun = make_contrun(engine, user=users[0])
    program = (REPO / "specs/tf14-hang/train.py").read_text()
    contrun.write("code/train.py", program)
    line = program.splitlines().index("            inputs, targets = batches.get()") + 1
    # As root, the job can be read only through the helper container, as on any machine with Yama.
    keys = {"image": tf14_image, "code": "code", "user": "root", "gpus": 1, "watchdog": {"patience": "2s"}}
    run = contrun.up(command="python train.py", **keys)

    record = contrun.wait(run, code=None)

    assert record["state"] == "failed"
    assert {attempt["cause"] for attempt in record["attempts"]} == {"hang"}
    assert len(record["attempts"]) <= 2
    why = contrun("why", run).stdout
    assert f"train.py:{line}" in why
    assert "14 of 25" in why
    saved = contrun.json("stacks", run, "--json")
    assert saved["tier"] == "blocked"
    assert saved["log_tail"][-1].startswith("iteration 14/25")
    assert [gpu["uuid"] for gpu in saved["gpus"]] == record["attempts"][-1]["gpus"]
    assert contrun.containers() == []
    contrun.wait(contrun.up(name="next", command="true", gpus="all"))


def test_the_example_spec_is_valid(host_contrun):
    host_contrun("validate", REPO / "specs/tf14-hang.yaml")
