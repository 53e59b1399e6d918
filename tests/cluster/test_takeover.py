"""The copy of a lost node's work folder."""

import os
import threading
from types import SimpleNamespace

import pytest

from contrun.base import copying, keepalive
from contrun.errors import NoAnswer
from contrun.scheduler.slurm.takeover import _move_to_a_fresh_folder


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("contrun.runtime.folders.writable_folders", lambda run: [])
    (tmp_path / "work/exp").mkdir(parents=True)
    for name in "abc":
        (tmp_path / "work/exp" / name).write_text(name)
    return SimpleNamespace(path=tmp_path, work=tmp_path / "work")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(keepalive, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def move(run):
    _move_to_a_fresh_folder(SimpleNamespace(run=run), SimpleNamespace(number=1), "n1")
    return run.path / "work.current"


def test_the_copy_keeps_links_modes_and_times(run):
    (run.work / "latest").symlink_to("/nowhere")
    os.link(run.work / "exp/a", run.work / "best")
    os.mkfifo(run.work / "pipe")
    (run.work / "exp/b").chmod(0o750)
    (run.path / "work-2/from-a-killed-copy").mkdir(parents=True)

    def listing(top):
        found = {path.relative_to(top): path.lstat() for path in top.rglob("*")}
        return {name: (one.st_mode, one.st_mtime_ns, one.st_nlink) for name, one in found.items()}

    fresh = move(run).resolve()
    assert listing(fresh) == listing(run.work)
    assert (fresh / "best").read_text() == "a"
    assert not (fresh / "best").samefile(run.work / "best")


def test_a_long_copy_that_keeps_moving_is_waited_for(run, clock, monkeypatch):
    copy, looked, stalled = copying.copy, threading.Event(), keepalive.Keepalive.stalled.fget

    def slowly(*arguments):
        clock.now += 0.9 * keepalive.STALLED
        if clock.now > 2 * keepalive.STALLED:
            looked.clear()
            assert looked.wait(60)
        return copy(*arguments)

    monkeypatch.setattr(keepalive.Keepalive, "stalled", property(lambda self: stalled(self) or looked.set()))
    monkeypatch.setattr(copying, "copy", slowly)
    assert sorted(path.read_text() for path in move(run).glob("exp/*")) == ["a", "b", "c"]


def test_a_stalled_copy_is_given_up_and_the_run_keeps_its_folder(run, clock, monkeypatch, cleanup):
    answered = threading.Event()
    cleanup.callback(answered.set)

    def stall(*_):
        clock.now += keepalive.STALLED + 1
        answered.wait()

    monkeypatch.setattr(copying, "copy", stall)
    with pytest.raises(NoAnswer, match="away from n1 has stalled"):
        move(run)
    assert not os.path.lexists(run.path / "work.current")
