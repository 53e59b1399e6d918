"""The main path without root."""

import os

import pytest

from tests.run.jobs import gate, read_until, release


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.engine), "host"])
def as_user(request, make_contrun, users):
    return make_contrun(
        request.getfixturevalue("engine") if request.param == "docker" else None, user=users[0]
    )


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


def test_the_main_path(as_user, sshd, nvml):
    contrun, user = as_user, as_user.user
    contrun.write("train.sh", f"id -un; touch ~/cache; mkdir exp; echo training; {gate()}; echo 1 >exp/model")
    spec = contrun.spec(code=".", gpus=1, command="bash train.sh && echo finished")
    first = sshd.connect(contrun, f"contrun up {spec} -f", tty=True)
    read_until(first.stdout, b"training")
    sshd.cut()
    contrun.kill_processes()
    assert contrun("exec", "job", "--", "id", "-u").stdout == f"{user.uid}\n"
    assert set(contrun("exec", "job", "--", "id", "-G").stdout.split()) == set(map(str, user.groups))
    release(contrun, "job")
    assert (
        sshd.connect(contrun, "contrun logs -f").communicate()[0].decode()
        == f"{user.name}\ntraining\nfinished\n"
    )
    assert len(contrun.wait("job")["attempts"][0]["gpus"]) == 1
    work = contrun.path("job")
    assert (work / "exp/model").stat().st_uid == user.uid
    contrun("rm", "-y", "job")
    assert not work.exists()


def test_stop_lets_the_job_save(as_user):
    command = "trap 'sleep 1; echo saved; exit' TERM; echo training; while :; do sleep 0.1; done"
    run = as_user.up(command=command)
    as_user.wait_for_log(run, "training")
    as_user("stop", run)
    assert as_user.logs(run).endswith("saved\n")


def test_what_a_root_job_wrote_is_handed_back_and_nothing_else(make_contrun, engine, users):
    contrun, user = make_contrun(engine, user=users[0]), users[0]
    theirs = contrun.write("shared/theirs", "a colleague's")
    os.chown(theirs, users[1].uid, users[1].gid)
    outside = contrun.root / "roots-own"
    outside.touch()
    command = (
        "id -u; umask 077; mkdir -p exp/deep /shared/mine; "
        f"touch exp/deep/model ~/cache /shared/mine/score; ln -s {outside} link"
    )
    run = contrun.up(user="root", command=command, volumes=["./shared:/shared"])
    contrun.wait(run)
    assert contrun.logs(run) == "0\n"
    for folder in (contrun.path(run), contrun.path(run).with_name("home"), contrun.project / "shared/mine"):
        assert owners(folder) == {user.uid}, folder
    assert (theirs.stat().st_uid, outside.stat().st_uid) == (users[1].uid, 0)
    contrun("rm", "-y", run)
    assert list(contrun.home.glob("runs/*")) == []
