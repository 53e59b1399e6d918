"""Yama's scope is 1, as on Ubuntu: only root and a process's ancestors may read it."""

import pytest

from tests.doctor.test_doctor import examine

DEADLOCK = """
    import queue
    print("step 1")
    queue.Queue().get()
    """
KEYS = {"code": ".", "resume": "off", "watchdog": {"patience": "2s"}}


@pytest.mark.parametrize("runtime", ["docker", "host"])
def test_an_ordinary_users_deadlock_is_ended_with_its_line(make_contrun, engine, users, runtime):
    contrun = make_contrun(engine if runtime == "docker" else None, user=users[0])
    contrun.write("train.py", DEADLOCK)
    run = contrun.up(command="python3 train.py", **KEYS)
    assert contrun.wait(run, code=None)["attempts"][0]["cause"] == "hang"
    assert "train.py:3" in contrun("why", run).stdout


def test_a_child_of_a_host_job_cannot_be_read_and_the_user_is_told_why(make_contrun, users):
    contrun = make_contrun(user=users[0])
    contrun.write("train.py", DEADLOCK)
    run = contrun.up(command="python3 train.py; echo done", **KEYS)
    assert contrun.wait(run, code=None)["attempts"][0]["cause"] == "hang"
    assert "ptrace_scope is 1" in contrun("stacks", run).stdout
    assert "ptrace_scope is 1" in examine(contrun, code=1)["stacks"]
