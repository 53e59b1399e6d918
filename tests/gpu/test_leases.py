import json
import os
import signal
import stat
import subprocess
import textwrap

import pytest

from contrun.base.machine import Process
from contrun.gpu import leases as module
from contrun.gpu.leases import Lease, Leases
from contrun.spec.model import Gpus
from tests.rig.images import BUSYBOX
from tests.rig.polling import eventually

ONE, SHARED = Gpus(1), Gpus(1, memory=4, share=True)
ME = [Process.current()]
DEAD = [Process.current()._replace(started=1)]


@pytest.fixture
def leases(tmp_path):
    return Leases(tmp_path / "locks")


def holders(leases):
    return sorted(notice.body.run for notice in leases.live())


def python(driver, code, *prefix):
    """Start code, with `leases`, `ONE` and `ME` defined, as the driver's user and under umask 077."""
    start = """
        from contrun.gpu.leases import *
        leases, ONE, ME = Leases(default_folder()), Gpus(1), [Process.current()]
    """
    argv = [*prefix, driver.python, "-uc", textwrap.dedent(start) + textwrap.dedent(code)]
    return driver.spawn(argv, umask=0o077, stdin=subprocess.PIPE, stderr=None, text=True)


@pytest.mark.slow
def test_a_card_has_one_holder_until_it_is_released(leases):
    assert leases.confirm(Lease.of("one", "one", ["a", "b"], ONE, ME))
    assert not leases.confirm(Lease.of("two", "two", ["b", "c"], ONE, ME))
    assert leases.confirm(Lease.of("one", "one", ["a", "b"], ONE, ME))
    assert holders(leases) == ["one"]
    leases.release("one")
    assert leases.confirm(Lease.of("two", "two", ["b", "c"], ONE, ME))


def test_only_runs_that_share_share_and_only_within_the_room(leases):
    def claim(run, request):
        return leases.claim(Lease.of(run, run, ["a"], request, ME), {"a": 10})

    assert claim("one", SHARED)
    assert not claim("alone", ONE)
    assert claim("two", SHARED)
    assert not claim("three", SHARED)


def test_a_lease_lasts_as_long_as_any_of_its_processes(leases):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        leases.hold(Lease.of("one", "one", ["a"], ONE, [*DEAD, Process.of(job.pid)]))
        assert holders(leases) == ["one"]
    assert holders(leases) == []
    leases.sweep(())
    assert not os.listdir(leases.board.folder)


def test_a_suspended_contrun_process_keeps_no_card_idle(leases):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as sleeper:
        asleep = Process.of(sleeper.pid)
        assert leases.claim(Lease.of("granted", "granted", ["a"], ONE, [asleep]), {})
        assert leases.confirm(Lease.of("starting", "starting", ["b"], ONE, [asleep]))
        leases.hold(Lease.of("job ended", "job ended", ["c"], ONE, [asleep, *DEAD]))
        leases.hold(Lease.of("job runs", "job runs", ["d"], ONE, [asleep, *ME]))
        leases.hold(Lease.of("job suspended", "job suspended", ["e"], ONE, [*DEAD, asleep]))
        sleeper.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: holders(leases) == ["job runs", "job suspended", "starting"])
        finally:
            sleeper.kill()


def test_a_reboot_voids_a_lease_and_another_hosts_is_left_alone(leases):
    for run, host in (("here", os.uname().nodename), ("there", "elsewhere")):
        leases.hold(Lease.of(run, run, ["a"], ONE, ME))
        path = leases.board.folder / leases.mine(run)[0].name
        path.write_text(json.dumps({**json.loads(path.read_text()), "boot": "earlier", "host": host}))
    assert holders(leases) == []
    leases.sweep(())
    assert os.listdir(leases.board.folder) == [path.name]


def test_a_host_job_is_covered_before_its_lease_names_it(leases, monkeypatch):
    assert leases.confirm(Lease.of("abc123", "one", ["a"], ONE, DEAD))
    assert holders(leases) == ["abc123"]
    monkeypatch.setattr(module, "START_SECONDS", 0)
    launcher = ["sh", "-c", "echo; read line", "/runs/abc123/launcher"]
    with subprocess.Popen(launcher, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()  # Popen can return before /proc shows the command line
        assert holders(leases) == ["abc123"]
    assert holders(leases) == []


def test_a_lease_follows_its_container_when_every_process_is_dead(leases, make_engine, monkeypatch):
    engine = make_engine()
    container = engine.client.containers.create(BUSYBOX, ["sleep", "600"], network_mode="none")
    assert leases.confirm(Lease.of("one", "one", ["a"], ONE, DEAD, container.id, engine.host))
    assert holders(leases) == ["one"], "its start may be on the way"
    monkeypatch.setattr(module, "START_SECONDS", 0)
    with engine.frozen():
        assert holders(Leases(leases.board.folder)) == ["one"], "no answer is not death"
    eventually(lambda: holders(Leases(leases.board.folder)) == [])

    container.start()
    assert holders(leases) == ["one"]
    leases.hold(
        Lease.of("two", "two", ["b"], ONE, DEAD, container.id, f"unix://{leases.board.folder}/closed.sock")
    )
    assert holders(leases) == ["one", "two"], "the kernel knows, where the engine is closed to us"
    container.kill()
    eventually(lambda: holders(leases) == [])


def test_junk_in_the_folder_breaks_nothing(leases):
    leases.hold(Lease.of("good", "good", ["a"], ONE, ME))
    (good,) = leases.board.folder.iterdir()
    whole = json.loads(good.read_text())
    paths = (leases.board.folder / f"contrun-gpu.lease.{number}" for number in range(100))
    os.mkfifo(next(paths))
    next(paths).mkdir()
    next(paths).symlink_to(good)
    next(paths).symlink_to("/dev/zero")
    with next(paths).open("wb") as huge:
        huge.truncate(1 << 36)
    for text in (b"", b"\xff\0", b"[" * 60000, b"7", b"{}", b"9" * 9000):
        next(paths).write_bytes(text)
    wrong = {"gpus": [None, 3, "b", [["b"]]], "run": [None, {}], "memory": ["x", -1, 1e999], "container": [1]}
    wrong["processes"] = [[1], [[1]], [["1", 1, ""]], [[-1, 1, ""]], [[1 << 62, 1, ""]], [[0, 0, ""]]]
    for key, values in wrong.items():
        for value in values:
            body = {**whole["body"], "gpus": ["b"], key: value}
            next(paths).write_text(json.dumps({**whole, "body": body}))
    assert holders(leases) == ["good"]
    assert leases.confirm(Lease.of("new", "new", ["b"], ONE, ME))


def test_anothers_text_cannot_steer_a_terminal(leases):
    leases.hold(Lease.of("one", "red\x1b[31m\nname", ["a"], ONE, ME))
    assert leases.live()[0].body.name == "red name"


def test_a_folder_that_cannot_be_written_never_raises(tmp_path):
    (tmp_path / "file").touch()
    leases = Leases(tmp_path / "file/locks")
    assert not leases.confirm(Lease.of("one", "one", ["a"], ONE, ME))
    leases.hold(Lease.of("one", "one", ["a"], ONE, ME))
    leases.release("one")


@pytest.fixture
def pair(make_contrun, users):
    first = make_contrun(user=users[0])
    return first, make_contrun(user=users[1], locks=first.locks)


def test_another_user_sees_a_lease_and_cannot_end_it(pair):
    first, second = pair
    holder = python(first, "print(leases.confirm(Lease.of('run', 'one', ['a'], ONE, ME))); input()")
    assert holder.stdout.readline() == "True\n"
    assert stat.S_IMODE(first.locks.stat().st_mode) == 0o1777
    rival = """
        leases.release('run'), leases.sweep(()), leases.board.remove(leases.live()[0].name)
        print(*(leases.confirm(Lease.of('run', 'two', [card], ONE, ME)) for card in 'ab'))
    """
    assert python(second, rival).communicate()[0] == "False True\n"
    holder.communicate("\n")
    after = "import contrun.gpu.leases as l; l.START_SECONDS = 0; print(leases.live())"
    assert python(second, after).communicate()[0] == "[]\n"


def test_a_process_hidden_by_hidepid_still_holds(pair, users):
    first, second = pair
    holder = python(first, "leases.hold(Lease.of('run', 'one', ['a'], ONE, ME)); print(); input()")
    holder.stdout.readline()
    code = f"""
        import os
        from contrun.gpu.leases import Leases
        leases = Leases({str(first.locks)!r})
        os.setgroups([]), os.setgid({users[1].gid}), os.setuid({users[1].uid})
        print(os.path.exists("/proc/{holder.pid}"), len(leases.live()))
    """
    script = 'mount -t proc -o hidepid=2 proc /proc && exec "$0" -c "$1"'
    argv = ["unshare", "--mount", "sh", "-c", script, second.python, textwrap.dedent(code)]
    assert subprocess.check_output(argv, text=True) == "False 1\n"
    holder.communicate("\n")
    assert subprocess.check_output(argv, text=True) == "False 0\n"


def test_racing_processes_of_two_users_never_both_win(pair):
    racer = """
        import os, random, sys, time
        print(); input()
        wins = 0
        while wins < 25:
            if leases.claim(Lease.of(str(os.getpid()), "racer", ["a"], ONE, ME), {}):
                inside = default_folder() / "inside"
                inside.mkdir()
                time.sleep(0.002)
                inside.rmdir()
                leases.release(str(os.getpid()))
                wins += 1
            time.sleep(random.random() / 100)
    """
    python(pair[0], "leases.hold(Lease.of('x', 'x', ['x'], ONE, []))").communicate()
    racers = [python(driver, racer) for driver in pair * 2]
    for one in racers:
        one.stdout.readline()
    for one in racers:
        print(file=one.stdin, flush=True)
    assert [one.wait() for one in racers] == [0] * 4


def test_the_default_folder_belongs_to_no_ordinary_user(monkeypatch):
    monkeypatch.delenv("CONTRUN_LOCK_DIR", raising=False)
    status = module.default_folder().stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (0, 0o1777)
