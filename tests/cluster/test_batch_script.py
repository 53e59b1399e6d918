import pytest

from contrun.scheduler.slurm import commands, reconcile, tickets
from contrun.store import events
from contrun.store.home import Home
from contrun.store.writer import Writer
from tests.views.month import store


def test_dry_run_prints_the_batch_script_and_needs_no_slurm(host_contrun):
    slurm = {
        "partition": "gpu",
        "account": "lab",
        "qos": "long",
        "time": "1d",
        "options": ["--comment=my #1"],
    }
    spec = host_contrun.spec(command="true", slurm=slurm, gpus=2, matrix={"SEED": [1, 2, 3]})
    lines = host_contrun("up", spec, "--dry-run").stdout.splitlines()
    assert lines[0] == "#!/bin/sh"
    for option in (
        "--partition=gpu",
        "--account=lab",
        '--comment="my #1"',
        "--qos=long",
        "--time=1440",
        "--gres=gpu:2",
        "--array=0-2",
    ):
        assert f"#SBATCH {option}" in lines
    assert host_contrun.json("ps", "-a", "--json") == []


@pytest.mark.parametrize(
    "keys",
    [
        {"gpus": [0, 1]},
        {"gpus": "all"},
        {"slurm": {"options": ["--array=1-3"]}},
        {"slurm": {"options": ["--comment=a\ntouch x"]}},
        {"slurm": {"partition": "gpu\ntouch x"}},
    ],
)
def test_what_slurm_cannot_take_is_refused(host_contrun, keys):
    refused = host_contrun("up", host_contrun.spec(command="true", **keys), "--slurm", "--dry-run", code=2)
    assert refused.stdout == ""
    assert "fix" in refused.stderr


def test_a_run_is_not_given_up_while_there_is_a_sign_of_its_job(tmp_path, monkeypatch):
    (run,) = store(Home(tmp_path), "job")
    with Writer(run) as writer:
        writer.record(events.Allocated("77", "n1", "77.0"))
    reconcile._reconcile(run, tickets.Ticket(None, submitted=1), None)  # sbatch's answer was lost, long ago
    assert tickets.read(run).job == "77"
    for accounted, finished in (("RUNNING", False), ("FAILED", True)):  # and squeue doesn't list it
        monkeypatch.setattr(commands, "call", lambda *_, state=accounted: state)
        reconcile._reconcile(run, tickets.read(run), None)
        assert run.state().finished == finished


def test_a_host_without_sbatch_says_so(host_contrun):
    host_contrun.env["PATH"] = str(host_contrun.python.parent)
    refused = host_contrun("up", host_contrun.spec(command="true"), "--slurm", code=1)
    assert "login node" in refused.stderr
