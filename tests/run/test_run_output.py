"""What reaches the log, when, and with which exit code."""

import re

import pytest

from tests.rig.images import BUSYBOX, NO_SHELL
from tests.run.jobs import gate, read_until, release


def test_a_progress_bar_shows_live(any_contrun):
    # Neither a newline nor a flush.
    any_contrun.write(
        "bar.py",
        r"""
        import os, sys, time
        for done in (1, 2):
            sys.stdout.write("\r%d/2 \u2588" % done)
            while not os.path.exists("go%d" % done):
                time.sleep(0.05)
        """,
    )
    run = any_contrun.up(code=".", command="python3 bar.py")
    follower = any_contrun.popen("logs", "-f", run)
    for done in (1, 2):
        frame = f"\r{done}/2 █".encode()
        assert read_until(follower.stdout, frame) == frame
        release(any_contrun, run, f"go{done}")
    assert follower.communicate()[0] == b""
    assert follower.returncode == 0


def test_up_follows_every_stream_and_exits_as_the_trainer_before_a_tee_did(any_contrun):
    any_contrun.write("x.py", "print('epoch 1'); raise SystemExit(3)")
    lines = [
        "echo one; cat; read line || echo two",  # stdin is closed
        "echo three >/dev/stderr; echo four >/dev/stdout",  # opening a stream by name truncates nothing
        "setsid sleep 3000 &",  # a child left holding the pipe doesn't keep the run open
        "python3 x.py | tee log",
    ]
    done = any_contrun("up", "-f", any_contrun.spec(code=".", command="\n".join(lines), resume="off"), code=3)
    record = any_contrun.wait("job", code=3)
    assert done.stdout == f"{record['id']}\none\ntwo\nthree\nfour\nepoch 1\n"
    assert (record["state"], record["exit_code"], record["attempts"][-1]["cause"]) == ("failed", 3, "error")
    assert (any_contrun.path("job") / "log").read_text() == "epoch 1\n"


def test_wait_gives_up_with_124_and_leaves_the_job_alone(host_contrun):
    run = host_contrun.up(command=gate())
    host_contrun("wait", run, "--timeout", "1s", code=124)
    release(host_contrun, run)
    assert host_contrun.wait(run)["state"] == "succeeded"


def test_an_image_with_sh_but_no_bash(contrun):
    run = contrun.up(image=BUSYBOX, command="echo $((6 * 7)) | cat; exit 4", resume="off")
    contrun.wait(run, code=4)
    assert contrun.logs(run) == "42\n"


def test_an_image_without_sh_runs_with_a_warning(contrun):
    contrun.engine.load(NO_SHELL)
    run = contrun.up(image=NO_SHELL, command=["/busybox", "sh", "-c", "echo out; exit 6"], resume="off")
    record = contrun.wait(run, code=6)
    assert contrun.logs(run) == "out\n"
    assert any(re.search(r"\b(sh|shell)\b", warning) for warning in record["warnings"])


@pytest.mark.parametrize("command", ["no-such-trainer --fast", ["no-such-trainer"]], ids=["line", "argv"])
def test_a_missing_program_fails_and_is_named(any_contrun, command):
    done = any_contrun("up", "-f", any_contrun.spec(command=command), code=127)
    assert "no-such-trainer" in done.stdout + done.stderr
