"""The state folder is in a home folder on NFS, where the engine's root counts as nobody."""

import os

import pytest

from tests.core.training import assert_undisturbed, causes, trainer_keys
from tests.doctor.test_doctor import examine
from tests.rig.nfs import squashing_share


@pytest.fixture(scope="module")
def share():
    with squashing_share() as folders:
        yield folders


@pytest.fixture
def on_nfs(share, make_contrun, engine, users, tmp_path):
    """Makes a driver whose user has a new home folder of that mode."""

    def make(mode=0o711):
        (mounted, served), user = share, users[0]
        (served / tmp_path.name).mkdir(mode)
        os.chown(served / tmp_path.name, user.uid, user.gid)
        return make_contrun(engine, user=user, home=mounted / tmp_path.name / "state")

    return make


@pytest.mark.parametrize("runtime", [{}, {"runtime": "host"}], ids=["docker", "host"])
def test_a_hung_run_is_resumed_from_its_save_and_can_be_removed(on_nfs, runtime):
    contrun = on_nfs()
    run = contrun.up(**trainer_keys(contrun, HOLD=22, HANG=1), watchdog={"patience": "2s"}, **runtime)
    assert causes(assert_undisturbed(contrun, run)) == ["hang", "completed"]
    assert "from 20" in contrun.logs(run)
    assert "in hold" in contrun("stacks", run).stdout
    assert contrun.json("checkpoints", run, "--json")
    contrun("rm", "-y", run)
    assert contrun.json("ps", "-a", "--json") == []


def test_secrets_and_files_left_in_the_container_arrive(on_nfs):
    contrun = on_nfs()
    contrun.env["TOKEN"] = "swordfish"
    run = contrun.up(command='echo "$TOKEN" | wc -c; echo best >/tmp/model', secrets=["TOKEN"])
    contrun.wait(run)
    assert contrun.logs(run) == "10\n"
    assert "/tmp/model" in contrun("why", run).stdout


def test_a_home_folder_that_is_closed_to_the_engine_is_named_with_its_fix(on_nfs):
    contrun = on_nfs(0o700)
    fix = f"chmod o+x {contrun.home.parent}"
    assert fix in contrun("up", contrun.spec(command="echo trained"), code=1).stderr
    assert fix in str(examine(contrun, code=None))
    assert contrun.spawn(fix.split()).wait() == 0
    contrun.wait(contrun.up(command="echo trained"))


def test_a_user_whose_umask_closes_every_new_folder_can_run(on_nfs, cleanup):
    contrun = on_nfs()
    assert contrun.spawn(["mkdir", contrun.home]).wait() == 0
    cleanup.callback(os.umask, os.umask(0o077))
    run = contrun.up(command="echo best >model; cat model")
    contrun.wait(run)
    assert contrun.logs(run) == "best\n"


def test_a_job_that_runs_as_root_is_warned_that_it_may_not_write(on_nfs):
    contrun = on_nfs()
    done = contrun("up", contrun.spec(command="touch model", user="root", resume="off"))
    assert "root_squash" in done.stderr
    assert contrun.wait("job", code=None)["state"] == "failed"
