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


def test_a_pipeline_into_tee_fails_when_the_trainer_does(any_contrun):
    any_contrun.write("x.py", "print('epoch 1'); raise SystemExit(3)")
    run = any_contrun.up(code=".", command="python3 x.py | tee log")
    record = any_contrun.wait(run, code=3)
    assert (record["state"], record["exit_code"], record["attempts"][-1]["cause"]) == ("failed", 3, "error")
    assert (any_contrun.path(run) / "log").read_text() == "epoch 1\n"


def test_stdin_is_closed_and_opening_the_streams_by_name_truncates_nothing(any_contrun):
    command = "echo one; cat; echo two >/dev/stderr; echo three >/dev/stdout; read line || echo four"
    run = any_contrun.up(command=command)
    any_contrun.wait(run)
    assert any_contrun.logs(run) == "one\ntwo\nthree\nfour\n"


def test_a_child_left_holding_the_pipe_does_not_keep_the_run_open(any_contrun):
    run = any_contrun.up(command="setsid sleep 3000 & echo done")
    any_contrun.wait(run)
    assert any_contrun.logs(run) == "done\n"


def test_up_follows_and_exits_with_the_jobs_code(any_contrun):
    done = any_contrun("up", "-f", any_contrun.spec(command="echo hello; exit 5", resume="off"), code=5)
    assert done.stdout == f"{any_contrun.inspect('job')['id']}\nhello\n"


def test_logs_selects_lines_times_and_attempts(host_contrun):
    contrun = host_contrun
    command = 'for n in 1 2 3; do echo "$CONTRUN_ATTEMPT.$n"; done; [ "$CONTRUN_ATTEMPT" = 2 ]'
    run = contrun.up(command=command, resume="on")
    assert contrun.logs(run, "-f") == "1.1\n1.2\n1.3\n2.1\n2.2\n2.3\n"
    assert contrun.logs(run, "-n", "2") == "2.2\n2.3\n"
    assert contrun.logs(run, "-n", "4") == "1.3\n2.1\n2.2\n2.3\n"
    assert contrun.logs(run, "-n", "0") == ""
    assert contrun.logs(run, "--attempt", "1") == "1.1\n1.2\n1.3\n"
    assert contrun.logs(run, "--since", "1h") == contrun("logs").stdout
    assert contrun.logs(run, "--since", "2999-01-01T00:00:00Z") == ""
    assert re.fullmatch(r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d\S* 2\.3\n", contrun.logs(run, "-t", "-n", "1"))
    assert "attempt" in contrun("logs", run, "--attempt", "3", code=None).stderr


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
