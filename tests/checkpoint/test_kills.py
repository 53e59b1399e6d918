"""kill -9 of a real supervisor at each step of a snapshot and of a restore.

strace sends the signal on entry to the Nth call of one kind, for N = 1, 2, ... until the work gets through.
That is the wide test. A supervisor that keeps dying is restarted ever later, so the usual one takes a sample.
"""

import itertools
import os
import subprocess
from pathlib import Path

import pytest

from contrun.checkpoint.storage import verify
from contrun.store.home import Home
from tests.checkpoint.saves import TORCH, read, write
from tests.checkpoint.steering import end, start, take
from tests.rig.polling import eventually
from tests.rig.system import program

pytestmark = pytest.mark.slow


def supervisor_of(stored):
    def alive():
        supervisor = stored.state().supervisor
        return supervisor and supervisor.alive() and supervisor

    return eventually(alive, "a supervisor")


def killed_during(stored, calls, number, begin, finished):
    """Whether the supervisor was killed before `finished`. Either way, it returns once that holds."""
    victim = supervisor_of(stored)
    argv = [program("strace", "strace"), "-qqq", "-f", "-o", os.devnull, "-p", str(victim.pid), "-e", calls]
    with subprocess.Popen([*argv, "-e", f"inject={calls}:signal=KILL:when={number}"]) as tracer:
        try:
            eventually(lambda: "TracerPid:\t0" not in Path(f"/proc/{victim.pid}/status").read_text())
            begin()
            eventually(lambda: not victim.alive() or finished())
            assert verify.problems(stored, stored.state().checkpoints) == []
        finally:
            tracer.terminate()
    killed = not victim.alive()
    eventually(finished, f"the work to be finished after a kill at {calls} {number}")
    return killed


def count_kills(killed_at, kinds, sample):
    """`killed_at(calls, number)` at each point of the sample, or with none, at every call of each kind."""
    if sample:
        return sum(killed_at(*point) for point in sample)
    return sum(next(n for n in itertools.count() if not killed_at(calls, n + 1)) for calls in kinds)


def sampled(*points):
    cases = [pytest.param(points, id="sample"), pytest.param((), id="all", marks=pytest.mark.wide)]
    return pytest.mark.parametrize("sample", cases)


@sampled(("fsync", 1), ("rename", 1), ("fdatasync", 1), ("rmdir,unlinkat", 1))
def test_a_kill_at_each_step_of_a_snapshot(host_contrun, sample):
    run, exp = start(host_contrun, {"keep": 1})
    stored, rounds = Home(host_contrun.home).run(run), itertools.count()
    write(exp, {"shared": "never changes"})
    take(host_contrun, run)

    def newest():
        listed = stored.state().checkpoints
        assert listed, "the last good checkpoint was lost"
        return read(stored.path / "checkpoints" / listed[-1].id / "files/job/exp")

    def killed_at(calls, number):
        files = {"shared": b"never changes", "state": b"%d" % next(rounds)}

        def finished():
            tidy = len(os.listdir(stored.path / "checkpoints")) == 1
            return tidy and newest() == files

        killed = killed_during(stored, calls, number, lambda: write(exp, {"state": files["state"]}), finished)
        assert read(exp) == files
        return killed

    # Before a copy is made or linked, before each sync, each rename, the journal's lines, and rotation.
    kinds = ("link", "pread64", "fsync", "rename", "fdatasync", "rmdir,unlinkat")
    assert count_kills(killed_at, kinds, sample) >= (len(sample) or 12)
    assert len(stored.state().attempts) == 1


@sampled(("fchmod", 1), ("renameat", 2), ("renameat", 4))
def test_a_kill_at_each_step_of_a_restore(host_contrun, sample):
    run, exp = start(host_contrun, resume={"delay": "0s", "max": 100})
    stored, attempts = Home(host_contrun.home).run(run), itertools.count(1)
    saved = {"model.pt": TORCH, "step": b"1"}
    write(exp, saved)
    take(host_contrun, run)

    def killed_at(calls, number):
        attempt = next(attempts)
        newer = {"model.pt": TORCH[:attempt], "step": b"2", "sample": b"%d" % attempt}
        write(exp.parent / "newer", newer)
        script = f"echo step {attempt}0; echo step {attempt}1; cp newer/* exp; exit 1"

        def running():
            last = stored.state().last
            return last.number > attempt and last.started

        killed = killed_during(stored, calls, number, lambda: end(exp, attempt, script), running)
        assert read(exp) == saved
        assert read(exp.parent / ".contrun-aside" / f"{run}-{attempt + 1}" / "exp") == newer
        return killed

    # Five calls are in the backup, and seven in the restore.
    assert count_kills(killed_at, ("fchmod", "renameat"), sample) == (len(sample) or 12)
    assert not list((exp.parent / ".contrun-aside").glob("*.incoming"))
