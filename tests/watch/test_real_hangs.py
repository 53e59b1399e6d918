"""Some of the benchmark's programs as tests: the right verdict and line. How soon is its to say."""

import pytest

from benchmarks.hangs.cases import KNOWN, load
from benchmarks.hangs.renaming import renamed
from benchmarks.hangs.trial import run_cases
from tests.rig.system import REPO

PATIENCE = 1.5
CASES = {case.name: case for case in load(KNOWN)}


def check(contrun, names, nvml=None, also_renamed=""):
    cases = [CASES[name] for name in names.split()] + [renamed(CASES[name]) for name in also_renamed.split()]
    results = run_cases(contrun, cases, PATIENCE, nvml)
    found = {one.case.name: (one.verdict, one.right_line is not False) for one in results}
    assert found == {case.name: (case.verdict, True) for case in cases}


def test_in_containers_hangs_are_caught_at_their_lines_and_look_alikes_are_left(contrun, nvml):
    check(contrun, "collective_idle_rank worker_crashed shell_fifo trickle_of_results server paused", nvml)


def test_on_the_host_as_an_ordinary_user_and_under_other_names(make_contrun, users):
    names = "download stopped keeps_printing lock_held_at_fork"
    check(make_contrun(user=users[0]), names, also_renamed="hidden_delivery heartbeat only_files")


@pytest.mark.wide
def test_further_hangs_are_caught_at_their_lines(contrun, tf14_image, torch_keys):
    check(contrun, "loader_worker tf_empty_queue talking_monitor join_before_get pool_worker_died")


@pytest.mark.wide
def test_no_further_look_alike_is_killed(contrun):
    check(contrun, "timer_thread commands_in_pool rates_to_try")


@pytest.mark.wide
def test_further_programs_on_the_host(make_contrun, users):
    names = "full_pipe hidden_delivery heartbeat lock_order only_files"
    check(make_contrun(user=users[0]), names, also_renamed="lock_order")


def test_the_gan_that_goes_quiet_at_iteration_14(make_contrun, engine, users, tf14_image, nvml):
    contrun = make_contrun(engine, user=users[0])
    program = (REPO / "specs/tf14-hang/train.py").read_text()
    contrun.write("code/train.py", program)
    line = program.splitlines().index("            inputs, targets = batches.get()") + 1
    # As root, the job can be read only through the helper container, as on any machine with Yama.
    keys = {"image": tf14_image, "code": "code", "user": "root", "gpus": 1, "watchdog": {"patience": "2s"}}
    run = contrun.up(command="python train.py", resume="off", **keys)

    record = contrun.wait(run, code=None)

    assert record["state"] == "failed"
    assert [attempt["cause"] for attempt in record["attempts"]] == ["hang"]
    why = contrun("why", run).stdout
    assert f"train.py:{line}" in why
    assert "14 of 25" in why
    saved = contrun.json("stacks", run, "--json")
    assert saved["tier"] == "blocked"
    assert saved["log_tail"][-1].startswith("iteration 14/25")
    assert [gpu["uuid"] for gpu in saved["gpus"]] == record["attempts"][-1]["gpus"]
    assert contrun.containers() == []
    contrun.wait(contrun.up(name="next", command="true", gpus="all", runtime="host"))


def test_the_example_spec_is_valid(host_contrun):
    host_contrun("validate", REPO / "specs/tf14-hang.yaml")
