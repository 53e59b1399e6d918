"""A real supervisor's work between attempts, in this process. The test plays the job and its ending."""

import time
from pathlib import Path
from types import SimpleNamespace

from contrun.base.keepalive import Keepalive
from contrun.base.machine import host_name
from contrun.base.records import to_data
from contrun.checkpoint.capture.snapshot import NotYet
from contrun.checkpoint.capture.take import Capture, NothingSaved, rotate
from contrun.diagnose.explain import explain
from contrun.runtime.registry import job_of
from contrun.spec.model import Checkpoint, Code, Resume, Spec, Volume
from contrun.store import events
from contrun.store.context import Context
from contrun.store.create import create_runs, new_id, new_submission
from contrun.store.durable import write_json
from contrun.store.home import Home
from contrun.store.outcome import Outcome
from contrun.store.run import Private, Record
from contrun.supervise.supervisor import Supervisor
from contrun.watch.observed import Observed
from tests.checkpoint.saves import read, write

PLACES = ("own", "live", "volume")


def tick():
    """Files are stamped by a coarse clock, which must tell what came before from what came after."""
    time.sleep(0.025)


def ending(cause="error", steps=None, failure="A", paths=(), located=True, **fields):
    first, last = ((0, step) for step in steps) if steps else (None, None)
    rule = {"error": "exception"}.get(cause, cause)
    known = {"failure": failure, "signature": f"{failure} {last}", "located": located}
    positions = {"first_position": first, "position": last}
    return Outcome(cause, cause, rule=rule, detail={"paths": paths}, **known, **positions, **fields)


UNLOADABLE = ending("bad_checkpoint", failure="unloadable")


class Scripted:
    """`exp` is the folder that the job saves to: the run's own, in a live folder, or on a volume."""

    def __init__(self, root: Path, place="own", name="job", checkpoint=True, keep=3, before=None, **resume):
        outside = root / "outside"
        (outside / "exp").mkdir(parents=True, exist_ok=True)
        spec = Spec(
            name,
            "true",
            runtime="host",
            code=Code(str(outside), live=True) if place == "live" else None,
            volumes=(Volume(str(outside), "/out"),) if place == "volume" else (),
            checkpoint=Checkpoint(paths=("/out/exp" if place == "volume" else "exp",), every=0.02, keep=keep)
            if checkpoint
            else None,
            resume=Resume("on", **{"delay": 0, **resume}),
        )
        home = Home(root / "state")
        record = Record(
            new_id(), name, new_submission(home).name, time.time(), host_name(), "", to_data(spec)
        )
        (self.run,) = create_runs(home, [record], Private())
        self.top = self.run.work if place == "own" else outside
        self.exp = self.top / "exp"
        self.write(before or {})
        tick()
        self.context = Context(self.run)
        self.state = self.context.state
        nothing = dict.fromkeys(("tend", "must_move", "vacate"), lambda *_: None)
        allocation = SimpleNamespace(heartbeat=None, variables=(), confirm=lambda _: True, **nothing)
        self._supervisor, self._finite_at = Supervisor(self.context, allocation), None
        self._admit()

    def close(self):
        if self.context:
            self.context.close()
        self.context = None

    def _admit(self):
        self.context.record(events.Granted(()))
        self._go_on()

    def _go_on(self):
        while not self.state.finished and not (self.state.last and not self.state.last.ended):
            self._supervisor._step()
        if not self.state.finished:
            self.context.record(events.Started(self.state.last.number, time.time(), None))
            self.context.enter("running")
        tick()

    def write(self, files):
        self.exp.mkdir(parents=True, exist_ok=True)
        write(self.exp, files)

    def save(self, files):
        """Write them, and return the id of the periodic checkpoint that follows, if one does."""
        self.write(files)
        tick()
        capture = Capture(self.context, job_of(self.run, self.state.last), lambda _: {}, running=True)
        try:
            return capture.take("periodic", Keepalive())[0].id
        except (NotYet, NothingSaved):
            return None
        finally:
            capture.discard()
            rotate(self.context, self._finite_at)

    def show_a_finite_loss(self):
        self._finite_at = time.time()
        tick()

    def end(self, cause="error", steps=None, code=1, **fields):
        """End the attempt, and return once the next has started or the run is over."""
        tick()
        outcome = (
            cause if isinstance(cause, Outcome) else ending(cause, steps, finite_at=self._finite_at, **fields)
        )
        number, code = self.state.last.number, 0 if outcome.cause == "completed" else code
        self.run.attempt_folder(number).mkdir(parents=True, exist_ok=True)
        write_json(
            self.run.attempt_folder(number) / "observed.json", to_data(Observed(finite_at=self._finite_at))
        )
        self.context.record(
            events.Ended(number, ended=time.time(), seconds=1, exit_code=code, outcome=outcome)
        )
        self._go_on()
        return self.state.state if self.state.finished else self.state.last.resumed_from

    def resume(self, checkpoint=None):
        self.context.change(events.Entered("queued", "resumed on request", reopened={"from": checkpoint}))
        self._admit()

    @property
    def files(self):
        return read(self.exp)

    @property
    def aside(self):
        """By path under `exp`."""
        return {name.partition("/exp/")[2]: data for name, data in read(self.top / ".contrun-aside").items()}

    @property
    def why(self):
        return explain(self.run)
