"""The real monitors under the supervisor in memory, on a job whose processes the test describes."""

import time
from contextlib import contextmanager, suppress

from contrun.base.deadline import Background
from contrun.runtime.hooks import LiveAttempt
from contrun.runtime.registry import job_of
from contrun.store import events
from contrun.store.context import Context
from contrun.watch import observed
from contrun.watch.evidence import Frame, JobProcess, Thread, Wait
from contrun.watch.metrics.meter import Meter, Use
from contrun.watch.monitor import Watcher
from contrun.watch.stacks import collect

PID = 1 << 22  # above any real one
UNTIMED, TIMED = Wait("lock", "futex", False), Wait("lock", "futex", True)
ASLEEP = Wait("sleep", "clock_nanosleep", True, seconds=0.1)


def supervise_with(simulation, make_monitor, gpus=()):
    """`simulation.supervise()` on these cards, with `make_monitor(live_attempt)` for each attempt."""

    @contextmanager
    def opened(run):
        with Context(run) as context:
            if gpus:
                context.record(events.Granted(tuple(gpus)))
            simulation.monitors["the monitor"] = lambda: make_monitor(
                LiveAttempt(context, job_of(run, context.state.last))
            )
            yield context

    record = simulation.supervise(opened)
    assert not [text for text in record["warnings"] if "met an error" in text]
    return record


class _Killed(BaseException):
    pass


class Watched:
    """The job is one process at train.py:3, in `wait`, or else computing. `probe` reads its `gpus`."""

    def __init__(self, simulation, monkeypatch, wait, gpus=(), probe=None):
        self.simulation, self.run, self._gpus, self._probe = simulation, simulation.run, gpus, probe
        state, frames = "S" if wait else "R", (Frame("<module>", "/job/train.py", 3, own=True),)
        main = Thread(PID, main=True, state=state, wait=wait, frames=frames)
        process = JobProcess(PID, state=state, python=True, threads=(main,))
        use = Use(states={PID: state}, wakes={PID: 0}, writes_known=True)
        monkeypatch.setattr(Meter, "measure", lambda _: use)
        monkeypatch.setattr(collect, "look", lambda *_: (process,))
        monkeypatch.setattr(time, "time", simulation.clock.time)
        # The clock would otherwise race ahead of the watcher's threads.
        monkeypatch.setattr(Background, "__init__", _start_and_join)

    def supervise(self):
        """Its record once it has ended, or None if the supervisor was killed."""
        with suppress(_Killed):
            return supervise_with(self.simulation, self._watch, self._gpus)

    def _watch(self, attempt):
        self._watcher = Watcher(attempt, self._probe, observed.load(self.run, attempt.number))
        return self._watcher

    def kill_supervisor(self):
        """For `simulation.at`. As after a kill -9, the watcher gets no last word."""
        self._watcher.close = lambda: None
        raise _Killed

    def record_at(self, seconds):
        """Its record that much later. The run is then stopped."""
        seen = []
        self.simulation.at(seconds, lambda: (seen.append(self.simulation.record), self.simulation.stop()))
        self.supervise()
        assert seen, f"it ended early: {self.simulation.causes}"
        return seen[0]


def _start_and_join(self, what, call, start=Background.__init__):
    start(self, what, call)
    self._thread.join()


def printing(line, numbers, pause):
    """A command that prints the line with each number in turn."""
    return "; ".join(f"echo {line.format(number)}; sleep {pause}" for number in numbers)
