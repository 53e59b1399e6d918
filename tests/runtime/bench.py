"""A real runtime driven from the test's own process, with no command, dispatcher or supervisor."""

import io

from contrun.base.machine import boot_id, host_name
from contrun.base.records import to_data
from contrun.runtime.job import Launch
from contrun.runtime.registry import job_of, runtime_of
from contrun.store import events
from contrun.store.log import Log
from contrun.store.writer import Writer
from tests.rig.polling import eventually
from tests.rig.simulation import stored_run


class Bench:
    """Plays the supervisor's part for one attempt. Each call gets a new handle, as after an adoption."""

    def __init__(self, root, keys, endpoint=None, pass_time=lambda: None):
        self._root, self._keys, self._endpoint, self._pass_time = root, keys, endpoint, pass_time

    def plan(self, command, **keys):
        """Store a new run and get its image ready. What that printed is in `said`."""
        keys = {"command": command, **({} if "build" in keys else self._keys), **keys}
        self.run = run = stored_run(self._root, keys, engine=self._endpoint)
        self.runtime, self.launch = runtime_of(run.spec), Launch(run.spec.command, {"FROM_LAUNCH": "yes"})
        self.checked, out = self.runtime.check(run.home, [run.spec], None, self._endpoint), io.BytesIO()
        self.image = self.checked.images.get(run.spec.image) or self.runtime.prepare(run, None, out)
        self.said = out.getvalue().decode()
        run.work.mkdir(exist_ok=True)
        self._record(events.Prepared(self.image and self.image.id))
        self._record(events.Attempted(1, host_name(), boot_id(), launch=to_data(self.launch)))

    def start(self, command, **keys):
        self.plan(command, **keys)
        self._record(events.Created(1, self.job.create(self.launch)[0]))
        self._record(events.Started(1, 1, self.job.start()))

    def output(self, command, code=0, **keys):
        """Run a job to its end, which must come with `code`."""
        self.start(command, **keys)
        assert self.end().exit_code == code, self.log
        return self.log

    def _record(self, event):
        with Writer(self.run) as writer:
            writer.record(event)

    @property
    def job(self):
        return job_of(self.run, self.run.state().last)

    @property
    def log(self):
        return Log(self.run, 1).path.read_bytes().decode()

    def until(self, check):
        return eventually(lambda: self._pass_time() or check())

    def wait_for_log(self, text):
        self.until(lambda: text in self.log)
        return self.log

    def end(self):
        self.until(lambda: self.job.status().phase == "exited")
        return self.job.status()


class DriverBench(Bench):
    """In a driver's state folder, so that the driver cleans up. Jobs work live in its project."""

    def __init__(self, contrun):
        super().__init__(contrun.root, contrun.defaults, contrun.engine and contrun.engine.host)
        self.contrun, self.write = contrun, contrun.write

    def plan(self, command, **keys):
        # Writing a spec brings in what earlier tests have learned of its image.
        self.contrun.spec(command=command, **keys)
        super().plan(command, code={"path": str(self.contrun.project), "live": True}, **keys)

    @property
    def container(self):
        return self.contrun.engine.client.api.inspect_container(self.job.attempt.container)
