"""Nothing that happens to a connection, a reader or a contrun process costs the job a byte."""

import os
import signal

import pytest

from tests.rig.polling import eventually
from tests.run.jobs import job_file, read_until, release

# Several times what a pipe holds, on both streams, with bytes that no text layer would pass unchanged.
TALKER = r"""
    import os, sys, time
    os.chdir(os.environ["CONTRUN_WORK"])
    with open("starts", "a") as starts:
        starts.write("started\n")

    def talk(part):
        for line in range(8000):
            os.write(1 + line % 2, b"%s %d \xff\x00\xe2\x96\x88 \x1b[1m 50%%\r 100%%\r\n" % (part, line))
        os.write(1, b"<end of %s>" % part)

    talk(b"first")
    while not os.path.exists("go"):
        time.sleep(0.05)
    talk(b"second")
    with open("finished", "w") as finished:
        finished.write("yes")
    sys.exit(int(sys.argv[1]))
"""


def part(name):
    lines = (b"%s %d \xff\x00\xe2\x96\x88 \x1b[1m 50%%\r 100%%\r\n" % (name, line) for line in range(8000))
    return b"".join(lines) + b"<end of %s>" % name


WHOLE = part(b"first") + part(b"second")


def talker_spec(contrun, exit_code=0):
    contrun.write("code/talk.py", TALKER)
    return contrun.spec(code="code", command=f"python3 talk.py {exit_code}")


def assert_unharmed(contrun, run, exit_code=0):
    record = contrun.wait(run, code=exit_code)
    assert contrun.logs(run, text=False) == WHOLE
    assert record["exit_code"] == exit_code
    assert len(record["attempts"]) == 1
    assert job_file(contrun, run, "starts") == "started\n"


@pytest.mark.parametrize(
    "driver, tty",
    [
        pytest.param("contrun", True, id="docker-terminal", marks=pytest.mark.engine),
        pytest.param("contrun", False, id="docker-pipes", marks=[pytest.mark.engine, pytest.mark.wide]),
        pytest.param("host_contrun", True, id="host-terminal", marks=[pytest.mark.slow, pytest.mark.wide]),
        pytest.param("host_contrun", False, id="host-pipes", marks=pytest.mark.slow),
    ],
)
def test_the_ssh_connection_is_cut(request, sshd, driver, tty):
    contrun = request.getfixturevalue(driver)
    first = sshd.connect(contrun, f"contrun up {talker_spec(contrun)} -f", tty=tty)
    read_until(first.stdout, b"<end of first>")
    sshd.cut()
    second = sshd.connect(contrun, "contrun logs -f job")
    seen = read_until(second.stdout, b"<end of first>")
    release(contrun, "job")
    rest, _ = second.communicate()
    assert (second.returncode, seen + rest) == (0, WHOLE)
    assert_unharmed(contrun, "job")


def test_readers_are_stopped_stalled_closed_and_interrupted(host_contrun):
    contrun = host_contrun
    run = contrun.up(talker_spec(contrun))
    contrun.wait_for_log(run, "<end of first>")
    stopped, stalled, closed, interrupted = readers = [contrun.popen("logs", "-f", run) for _ in range(4)]
    beginnings = [read_until(reader.stdout, b"first 0") for reader in readers]
    stopped.send_signal(signal.SIGSTOP)
    closed.stdout.close()
    interrupted.send_signal(signal.SIGINT)
    assert b"Traceback" not in interrupted.communicate()[1]
    release(contrun, run)
    assert_unharmed(contrun, run)

    closed.wait(120)
    assert closed.stderr.read() == b""
    stopped.send_signal(signal.SIGCONT)
    for reader, beginning in zip((stopped, stalled), beginnings, strict=False):
        assert beginning + reader.communicate()[0] == WHOLE


def test_ctrl_c_in_up_then_a_killed_supervisor_then_every_contrun_process_killed(any_contrun):
    contrun = any_contrun
    follower = contrun.popen("up", "-f", talker_spec(contrun, exit_code=7))
    read_until(follower.stdout, b"<end of first>")
    os.killpg(follower.pid, signal.SIGINT)
    assert b"Traceback" not in follower.communicate()[1]

    first = contrun.wait_for_state("job", "running")["supervisor_pid"]
    before = {process.pid for process in contrun.processes()}
    assert first in before
    os.kill(first, signal.SIGKILL)
    eventually(lambda: {one.pid for one in contrun.processes()} - before, "a new supervisor, with no command")
    second = adopter(contrun, first)

    contrun.kill_processes()
    adopter(contrun, second)
    release(contrun, "job")
    assert_unharmed(contrun, "job", exit_code=7)


def adopter(contrun, killed):
    record = contrun.wait_for("job", lambda one: one["supervisor_pid"] not in (None, killed), "adoption")
    return record["supervisor_pid"]


def test_up_lets_its_ssh_connection_go_and_the_job_ends_while_no_contrun_process_lives(any_contrun, sshd):
    contrun = any_contrun
    client = sshd.connect(contrun, f"contrun up {talker_spec(contrun, exit_code=7)}")
    out, err = client.communicate(timeout=120)
    assert client.returncode == 0, err
    run = out.decode().strip()
    contrun.wait_for_state(run, "running")
    contrun.wait_for_log(run, "<end of first>")

    work = contrun.path(run)
    contrun.kill_processes()
    (work / "go").touch()
    eventually((work / "finished").exists)
    eventually(lambda: all(one["State"] == "exited" for one in contrun.job_containers()))
    assert contrun.processes() == []
    assert_unharmed(contrun, run, exit_code=7)
    eventually(lambda: not contrun.processes(), "contrun's processes to end with the last run")
    assert contrun.containers() == []
