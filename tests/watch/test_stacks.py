import fcntl
import os
import subprocess
import sys

import pytest

from contrun.base.records import from_data
from contrun.runtime import traceable
from contrun.watch.describe import render
from contrun.watch.evidence import Evidence
from contrun.watch.hangs.classify import classify
from tests.rig.polling import eventually

WORKERS = """
    import multiprocessing, os, threading, time

    def nap():
        time.sleep(600)

    def read():
        os.read(os.pipe()[0], 1)

    def work():
        started = True
        LONG_GAP
        threading.Event().wait()

    worker = multiprocessing.Process(target=work)
    for target in (nap, read):
        threading.Thread(target=target).start()
    worker.start()
    print("forked")
    worker.join()
    """.replace("LONG_GAP", "\n" * 400)  # which an old Python's line table holds as steps of 255 and 147


def stacks(contrun, run):
    return from_data(Evidence, contrun.json("stacks", run, "--json"))


def waits(evidence):
    threads = [thread for process in evidence.processes for thread in process.threads if thread.own_frame]
    found = [
        (one.own_frame.source, one.wait and one.wait.kind, one.wait and one.wait.timed) for one in threads
    ]
    # A look has no wait for a thread that runs, and no source for a line that it had no time to correct.
    return sorted(found, key=str)


def settles(check):
    def checked():
        check()
        return True

    eventually(checked, interval=0.3)


@pytest.mark.parametrize(
    ("python", "job_user"),
    [("2.7", {}), pytest.param("2.7", {"user": "root"}, marks=pytest.mark.wide), ("3", {"user": "root"})],
    ids=["2.7", "2.7 by a helper", "3 by a helper"],
)
def test_an_ordinary_user_sees_every_thread(request, make_contrun, engine, users, python, job_user):
    contrun = make_contrun(engine, user=users[0])
    image = {"image": request.getfixturevalue("tf14_image")} if python == "2.7" else {}
    contrun.write("code/train.py", WORKERS)
    run = contrun.up(code="code", command="RANK=3 WORLD_SIZE=4 python -u train.py | cat", **image, **job_user)
    contrun.wait_for_log(run, "forked")

    def check():
        found = stacks(contrun, run)
        assert waits(found) == [
            ("os.read(os.pipe()[0], 1)", "pipe", False),
            ("threading.Event().wait()", "lock", False),
            ("time.sleep(600)", "sleep", True),
            ("worker.join()", "child", False),
        ]
        assert (found.own_frame.function, found.own_frame.line) == ("work", 412)
        assert {one.rank for one in found.processes if one.python} == {3}
        assert found.memory.used > 0
        assert found.shm.limit > 0
        text = "\n".join(render(found))
        assert "train.py:412 in work" in text and "waiting on a pipe" in text

    settles(check)
    (container,) = contrun.job_containers()
    assert not engine.client.api.inspect_container(container["Id"])["HostConfig"]["CapAdd"]


def test_a_denied_dump_is_explained_and_holds_up_no_kill(make_contrun, users):
    contrun = make_contrun(user=users[0])
    undumpable = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); print(1); time.sleep(600)"
    run = contrun.up(command=["python3", "-c", undumpable], watchdog={"silence": "2s"}, resume="off")
    assert contrun.wait(run, code=None)["attempts"][0]["cause"] == "hang"
    shown = contrun("stacks", run)
    assert "no Python stacks of pid" in shown.stdout
    assert "before attempt 1 was ended" in shown.stderr


def test_stacks_hold_no_secret_no_escape_and_no_file_of_the_hosts(contrun, tmp_path):
    (tmp_path / "private.txt").write_text("import time; time.sleep(600)  # the host's own\n")
    contrun.env["MY_TOKEN"] = "hunter2-hunter2"
    contrun.write(
        "code/train.py",
        f"""
        import os, sys, time
        os.symlink("{tmp_path}/private.txt", "link.py")
        print("\\x1b]0;title\\x07\\x1b[2J", sys.argv[1])
        exec(compile("time.sleep(600)", "/job/link.py", "exec"))
        """,
    )
    contrun.up(code="code", command='python train.py "$MY_TOKEN"', secrets=["MY_TOKEN"])
    text = eventually(lambda: [one for one in [contrun("stacks").stdout] if "link.py:1" in one])[0]
    assert "train.py $MY_TOKEN" in text
    assert not [bad for bad in ("hunter2", "\x1b", "the host's own") if bad in text]


def test_a_lock_that_a_stranger_holds_is_no_deadlock(host_contrun):
    with open(host_contrun.write("cache.lock", ""), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = host_contrun.up(command=["flock", lock.name, "true"])

        def check():
            found = stacks(host_contrun, run)
            assert [one.main.wait and one.main.wait.holder for one in found.processes] == [os.getpid()]
            assert not classify(found.processes).blocked

        settles(check)


def test_another_host_that_shares_the_folder_gets_stacks_from_the_supervisor(host_contrun):
    run = host_contrun.up(command=["python3", "-c", "import time; print('up'); time.sleep(600)"])
    host_contrun.wait_for_log(run, "up")
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname login-node; exec "$@"', "sh"]
    out, err = host_contrun.spawn([*renamed, *host_contrun.argv("stacks", run)]).communicate()
    assert b"<string>:1 in <module>" in out, err


def test_a_run_without_stacks_says_so(make_contrun, simulate):
    assert "no runs yet" in make_contrun()("stacks", code=1).stderr
    ended = simulate("exit 0")
    run, contrun = ended.supervise()["id"], make_contrun(home=ended.run.home.path)
    assert "no stacks were saved" in contrun("stacks", run, code=1).stderr
    assert "has no attempt 3" in contrun("stacks", run, "--attempt", "3", code=2).stderr


def test_the_step_that_asks_yama_for_leave_changes_nothing_else():
    def seen(*prefix):
        probe = ["sh", "-c", "env; grep SigIgn /proc/$$/status; exec no-such-program"]
        done = subprocess.run([*prefix, *probe], env={"PATH": os.defpath, "LANG": "C"}, capture_output=True)
        return sorted(done.stdout.split()), done.stderr, done.returncode

    assert seen(sys.executable, "-I", "-S", traceable.__file__) == seen()
