"""A real supervisor in this process, on the runtime and clock of `tests.rig.memory`."""

import json
import time
from dataclasses import replace

from contrun.api.info import describe
from contrun.base.machine import host_name
from contrun.base.records import to_data
from contrun.diagnose.explain import explain
from contrun.spec.load import load_data
from contrun.store import events, requests
from contrun.store.context import Context
from contrun.store.create import create_runs, new_id, new_submission
from contrun.store.home import Home
from contrun.store.log import Log
from contrun.store.run import Private, Record
from contrun.supervise.plugins import STANDARD
from contrun.supervise.supervisor import Supervisor


def stored_run(root, keys, **record):
    """A queued run of a spec's keys, in a state folder under `root`."""
    (spec,), home = load_data(keys, root, (), "job").specs, Home(root / "state")
    draft = Record(
        new_id(), spec.name, new_submission(home).name, time.time(), host_name(), "", to_data(spec)
    )
    return create_runs(home, [replace(draft, **record)], Private())[0]


class Place:
    """An allocation. `ending` takes it away from a live job."""

    heartbeat, variables = None, ()

    def __init__(self):
        self.ending, self.calls = None, []

    def confirm(self, job):
        return True

    def hold(self, job):
        pass

    def tend(self):
        return self.ending

    def must_move(self, decision):
        return decision.action == "requeue" or self.ending is not None

    def vacate(self):
        self.calls.append("vacate")

    def leave(self):
        self.calls.append("leave")


class Simulation:
    """The hooks are the real ones. The monitors, which look at real processes, are the test's to add."""

    def __init__(self, root, runtime, keys):
        self.run = stored_run(root, {"runtime": "host", **keys})
        self.runtime, self.clock, self.place = runtime, runtime.clock, Place()
        self.hooks, self.monitors = list(STANDARD.hooks), {}

    def at(self, seconds, call):
        """Do something that much later, while the supervisor sleeps."""
        self.clock.after(seconds, call)

    def stop(self, **data):
        requests.leave(self.run, "stop", data)

    def supervise(self, context_type=Context):
        """Admit the run if it is queued, and return `record` once it has ended or is queued again."""
        with context_type(self.run) as context:
            context.clock = self.clock
            if context.state.gpus is None and not context.state.finished:
                context.record(events.Granted(()))
            plugins = STANDARD._replace(hooks=self.hooks, monitors=lambda *_: self.monitors)
            Supervisor(context, self.place, plugins).run()
        return self.record

    @property
    def record(self):
        """As `contrun inspect` prints it."""
        return json.loads(json.dumps(to_data(describe([self.run])[0])))

    @property
    def state(self):
        return self.run.state()

    @property
    def causes(self):
        return [one.outcome and one.outcome.cause for one in self.state.attempts]

    @property
    def log(self):
        return "".join(Log(self.run, one.number).path.read_text() for one in self.state.attempts)

    @property
    def why(self):
        return explain(self.run)

    def job(self, number=1):
        return self.runtime.started[self.run.id, number]
