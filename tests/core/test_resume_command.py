"""`contrun resume`."""

import json

import pytest

from tests.core.training import assert_undisturbed, causes, trainer_keys
from tests.rig.commands import command, resumed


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


def test_code_takes_a_fix_and_keeps_the_saves(contrun):
    keys = trainer_keys(contrun)
    good = (contrun.project / "train.py").read_text()
    contrun.write(
        "train.py", good.replace("        if stopping:", "        assert step != 22\n        if stopping:")
    )
    run = contrun.up(**keys)
    contrun.wait(run, code=1)
    contrun.write("train.py", good)
    assert f"contrun resume {run}" in contrun("up", "job.yaml").stderr
    contrun("resume", run, "--code")
    last = assert_undisturbed(contrun, run)["attempts"][-1]["number"]
    assert contrun.logs(run, "--attempt", last).startswith("from 20")


def test_a_spent_time_limit_is_final_until_it_is_raised(simulate):
    job = simulate("sleep 600", resources={"time": "1m"})
    assert job.supervise()["exit_code"] == 143 and job.causes == ["timeout"]
    assert "--set resources.time=" in command(job.run, "resume", job.run.id, code=1).stderr
    assert resumed(job, overrides=["resources.time=1h"])["state"] == "succeeded"


@pytest.mark.parametrize("flags", [["--set", "name=other"], ["--set", "gpus=lots"], ["--code"]])
def test_a_refused_resume_changes_nothing(simulate, flags):
    job = simulate("exit 1", resume="off")
    before = job.supervise()
    assert "fix" in command(job.run, "resume", job.run.id, *flags, code=2).stderr
    job.run = job.run.home.run(job.run.id)
    assert job.record == before


def test_a_sweep_resumes_only_its_failures_with_this_shells_secret(host_contrun):
    host_contrun.env["TOKEN"] = "expired"
    line = '[ "$SEED" = 1 ] || [ "$TOKEN" = renewed ]'
    good, bad = host_contrun.up_all(command=line, matrix={"SEED": [1, 2]}, secrets=["TOKEN"], resume="off")
    host_contrun("wait", "job", code=1)
    host_contrun.env["TOKEN"] = "renewed"
    assert host_contrun("resume", "job").stdout.split() == [bad]
    host_contrun("wait", "job")
    assert len(host_contrun.inspect(good)["attempts"]) == 1


def test_two_active_runs_cannot_share_a_checkpoint_folder(simulate, tmp_path):
    (tmp_path / "project/out/deeper").mkdir(parents=True)
    keys = {"command": "sleep 600", "runtime": "host", "checkpoint": {"paths": ["out"]}}
    deeper = {"volumes": [f"{tmp_path}/project/out/deeper:/job/out"]}
    first = simulate(volumes=[f"{tmp_path}/project/out:/job/out"], **keys)

    def refusal(**more):
        (spec := tmp_path / "project/other.yaml").write_text(json.dumps(keys | more))
        return command(first.run, "up", spec, code=1).stderr

    def stop(job):
        job.stop()
        job.supervise()

    assert first.run.id in refusal(**deeper)
    stop(first)
    second = simulate(**keys, **deeper)
    assert second.run.id in command(first.run, "resume", first.run.id, code=1).stderr
    stop(second)
    assert "matrix variable" in refusal(code={"path": ".", "live": True}, matrix={"N": [1, 2]})
