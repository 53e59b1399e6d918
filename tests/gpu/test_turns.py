"""How the queues of several users take turns at the cards."""

import subprocess

from contrun.base.machine import Process
from contrun.gpu import turns
from contrun.gpu.board import Board
from contrun.gpu.leases import Leases
from contrun.gpu.placement import Demand
from tests.gpu.dispatcher import Dispatcher
from tests.rig.polling import PATIENCE, eventually


def test_another_users_older_turn_is_kept_until_it_is_let_pass(nvml, queue, folder, monkeypatch):
    nvml.reset(2)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as suspended:
        theirs = Demand("theirs", "sweep", 1, tuple(nvml.uuids), since=0)
        Board(folder).post(turns.Front(Process.of(suspended.pid), (theirs,)))
        monkeypatch.setattr(turns, "PASS_SECONDS", PATIENCE)
        for run in "ab":
            queue.submit(run)
        assert queue.admit() == {"a": [1]}
        assert "GPU 0 is kept for run theirs (sweep, " in queue.reasons["b"]
        monkeypatch.setattr(turns, "PASS_SECONDS", 0.2)
        assert eventually(queue.admit) == {"b": [0]}


def test_two_users_sweeps_take_turns(nvml, queue, folder, monkeypatch):
    nvml.reset(1)
    monkeypatch.setattr(turns, "PASS_SECONDS", PATIENCE)
    for number in range(4):
        queue.submit(f"early {number}")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as theirs:
        with monkeypatch.context() as patch:
            patch.setattr(Process, "current", lambda: Process.of(theirs.pid))
            other = Dispatcher(folder, nvml.uuids)
        for number in range(2):
            other.submit(f"late {number}")
        order = []
        while queue.waiting or other.waiting:
            # Whoever looks first, the card goes to the one whose turn it is.
            order += [run for one in (queue, other, queue) for run in one.admit()]
            for one in (queue, other):
                for run in list(one.running):
                    Leases(folder).release(run)
                    one.end(run)
        other.admission.close()
    assert order == ["early 0", "early 1", "late 0", "early 2", "late 1", "early 3"]
