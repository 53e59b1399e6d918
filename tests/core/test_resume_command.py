"""`contrun resume`."""

import pytest

from tests.core.training import assert_undisturbed, causes, trainer_keys
from tests.rig.polling import eventually


def stopped_at_22(contrun):
    run = contrun.up(**trainer_keys(contrun, HOLD=22))
    contrun.wait_for_log(run, "holding")
    assert f"contrun stop {run}" in contrun("resume", run, code=1).stderr
    contrun("stop", run)
    return run


def test_a_stopped_run_goes_on_where_it_was(any_contrun):
    run = stopped_at_22(any_contrun)
    shown = any_contrun("resume", run, "-f")
    assert shown.stdout.startswith(f"{run}\nfrom 22")
    assert causes(assert_undisturbed(any_contrun, run)) == ["stopped", "completed"]
    assert "rerun" in any_contrun("resume", run, code=1).stderr


def test_from_goes_back_to_a_checkpoint(host_contrun):
    run = host_contrun.up(**trainer_keys(host_contrun, HOLD=22))
    host_contrun.wait_for_log(run, "holding")
    eventually(lambda: host_contrun("checkpoint", run, code=None).returncode == 0)
    at_20 = host_contrun.inspect(run)["checkpoints"][-1]["id"]
    host_contrun("stop", run)
    assert at_20 in host_contrun("resume", run, "--from", "c99", code=None).stderr
    assert host_contrun.inspect(run)["state"] == "stopped"
    host_contrun("resume", run, "--from", at_20)
    assert assert_undisturbed(host_contrun, run)["attempts"][1]["resumed_from"] == at_20
    assert host_contrun.logs(run, "--attempt", 2).startswith("from 20")


def test_set_gives_a_run_the_memory_that_it_lacked(contrun):
    run = contrun.up(
        command=["python3", "-c", "b'x' * (200 << 20)"], resources={"memory": "64MB"}, resume="off"
    )
    assert causes(contrun.wait(run, code=137)) == ["oom"]
    contrun("resume", run, "--set", "resources.memory=512MB")
    assert causes(contrun.wait(run)) == ["oom", "completed"]


def test_code_takes_a_fix_and_keeps_the_saves(any_contrun):
    keys = trainer_keys(any_contrun)
    good = (any_contrun.project / "train.py").read_text()
    any_contrun.write(
        "train.py", good.replace("        if stopping:", "        assert step != 22\n        if stopping:")
    )
    run = any_contrun.up(**keys)
    any_contrun.wait(run, code=1)
    any_contrun.write("train.py", good)
    assert f"contrun resume {run}" in any_contrun("up", "job.yaml").stderr
    any_contrun("resume", run, "--code")
    last = assert_undisturbed(any_contrun, run)["attempts"][-1]["number"]
    assert any_contrun.logs(run, "--attempt", last).startswith("from 20")


def test_a_spent_time_limit_is_final_until_it_is_raised(host_contrun):
    run = host_contrun.up(command='[ "$CONTRUN_ATTEMPT" = 2 ] || sleep 600', resources={"time": "1s"})
    assert causes(host_contrun.wait(run, code=143)) == ["timeout"]
    assert "--set resources.time=" in host_contrun("resume", run, code=1).stderr
    host_contrun("resume", run, "--set", "resources.time=1h")
    host_contrun.wait(run)


@pytest.mark.parametrize("flags", [["--set", "name=other"], ["--set", "gpus=lots"], ["--code"]])
def test_a_refused_resume_changes_nothing(host_contrun, flags):
    run = host_contrun.up(command="nosuchcommand")
    before = host_contrun.wait(run, code=127)
    assert "fix" in host_contrun("resume", run, *flags, code=2).stderr
    assert host_contrun.inspect(run) == before


def test_a_sweep_resumes_only_its_failures_with_this_shells_secret(host_contrun):
    host_contrun.env["TOKEN"] = "expired"
    command = '[ "$SEED" = 1 ] || [ "$TOKEN" = renewed ]'
    good, bad = host_contrun.up_all(command=command, matrix={"SEED": [1, 2]}, secrets=["TOKEN"], resume="off")
    host_contrun("wait", "job", code=1)
    host_contrun.env["TOKEN"] = "renewed"
    assert host_contrun("resume", "job").stdout.split() == [bad]
    host_contrun("wait", "job")
    assert len(host_contrun.inspect(good)["attempts"]) == 1


def test_two_active_runs_cannot_share_a_checkpoint_folder(host_contrun):
    (host_contrun.project / "out/deeper").mkdir(parents=True)
    keys = {"command": "sleep 600", "checkpoint": {"paths": ["out"]}}
    first = host_contrun.up(name="first", volumes=["./out:/job/out"], **keys)
    second = host_contrun.spec("second", volumes=["./out/deeper:/job/out"], **keys)
    assert first in host_contrun("up", second, code=1).stderr
    host_contrun("stop", first)
    second = host_contrun.up(second)
    assert second in host_contrun("resume", first, code=1).stderr
    sweep = host_contrun.spec("sweep", code={"path": ".", "live": True}, matrix={"N": [1, 2]}, **keys)
    host_contrun("stop", second)
    assert "matrix variable" in host_contrun("up", sweep, code=1).stderr
