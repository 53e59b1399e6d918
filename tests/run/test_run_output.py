"""What reaches the log, when, and with which exit code."""

import re

import pytest

from tests.rig.images import BUSYBOX, NO_SHELL
from tests.run.jobs import read_until, release

# Neither a newline nor a flush.
BAR = r"""
    import os, sys, time
    for done in (1, 2):
        sys.stdout.write("\r%d/2 \u2588" % done)
        while not os.path.exists("go%d" % done):
            time.sleep(0.05)
"""


def test_a_progress_bar_shows_live_and_a_wait_that_gives_up_leaves_it_alone(host_contrun):
    host_contrun.write("bar.py", BAR)
    run = host_contrun.up(code=".", command="python3 bar.py")
    follower = host_contrun.popen("logs", "-f", run)
    host_contrun("wait", run, "--timeout", "200ms", code=124)
    for done in (1, 2):
        frame = f"\r{done}/2 █".encode()
        assert read_until(follower.stdout, frame) == frame
        release(host_contrun, run, f"go{done}")
    assert follower.communicate()[0] == b""
    assert follower.returncode == 0
    assert host_contrun.wait(run)["state"] == "succeeded"


def test_a_progress_bar_leaves_a_container_frame_by_frame(docker_bench):
    docker_bench.write("bar.py", BAR)
    docker_bench.start("python3 bar.py")
    assert docker_bench.wait_for_log("1/2 █") == "\r1/2 █"
    docker_bench.write("go1", "")
    assert docker_bench.wait_for_log("2/2 █") == "\r1/2 █\r2/2 █"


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


def test_an_image_with_sh_but_no_bash(docker_bench):
    assert docker_bench.output("echo $((6 * 7)) | cat; exit 4", code=4, image=BUSYBOX) == "42\n"


def test_an_image_without_sh_runs_with_a_warning(contrun):
    contrun.engine.load(NO_SHELL)
    run = contrun.up(image=NO_SHELL, command=["/busybox", "sh", "-c", "echo out; exit 6"], resume="off")
    record = contrun.wait(run, code=6)
    assert contrun.logs(run) == "out\n"
    assert any(re.search(r"\b(sh|shell)\b", warning) for warning in record["warnings"])


@pytest.mark.parametrize("command", ["no-such-trainer --fast", ["no-such-trainer"]], ids=["line", "argv"])
def test_a_missing_program_fails_and_is_named(any_bench, command):
    assert "no-such-trainer" in any_bench.output(command, code=127)
