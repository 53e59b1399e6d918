"""The contrun command with a state folder of its own, confined to one card."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.gpu.check import recording

FINAL = ("succeeded", "failed", "stopped")
_SECONDS = 300


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def expect(held, otherwise):
    if not held:
        raise Failed(otherwise)


class Bench:
    """The lease folder stays the machine's own, so these runs take turns with everybody else's."""

    def __init__(self, folder: Path, workload: Path, python: str, patience: float):
        self.python, self.patience = python, patience
        self.card, self.keys, self.fixtures = {}, {}, folder
        self._folder, self._project = folder, folder / "project"
        self._env = os.environ | {"CONTRUN_HOME": str(folder / "state"), "XDG_CONFIG_HOME": str(folder)}
        self._runs, self._recorder = [], None
        self._project.mkdir()
        shutil.copy(workload, self._project / "workload.py")

    def contrun(self, *arguments, check=True):
        argv = [Path(sys.executable).with_name("contrun"), *arguments]
        done = subprocess.run(argv, env=self._env, cwd=self._folder, capture_output=True, text=True)
        expect(not check or done.returncode == 0, f"`contrun {arguments[0]}` failed: {done.stderr.strip()}")
        return done

    def cards(self):
        return json.loads(self.contrun("gpus", "--json").stdout)

    def holders(self):
        return next(card["holders"] for card in self.cards() if card["uuid"] == self.card["uuid"])

    def inspect(self, run):
        return json.loads(self.contrun("inspect", run).stdout)

    def log(self, run):
        return self.contrun("logs", run).stdout

    def job(self, *arguments):
        python = self.python if self.keys.get("runtime") == "host" else "python3"
        return [python, "workload.py", *map(str, arguments)]

    def spec(self, command, gpus=None, **keys):
        usual = {"code": "project", "resume": "off", "watchdog": "off", "resources": {"time": "15m"}}
        usual |= {"stop": {"grace": "2s"}, "gpus": {"ids": [self.card["uuid"]], **(gpus or {})}}
        path = self._folder / f"gpu-check-{time.monotonic_ns()}.yaml"
        path.write_text(json.dumps({"command": command, **usual, **self.keys, **keys}))
        return path

    def up(self, command, **keys):
        self._runs.append(self.contrun("up", self.spec(command, **keys)).stdout.strip())
        return self._runs[-1]

    def watched(self, command):
        return self.up(command, watchdog={"patience": f"{self.patience}s"})

    def until(self, check, what, seconds=_SECONDS):
        deadline = time.monotonic() + seconds
        while not (found := check()):
            expect(time.monotonic() < deadline, f"waited {seconds}s in vain for {what}")
            time.sleep(0.5)
        return found

    def ready(self, run):
        """The job's own word on its card."""

        def said():
            record, found = self.inspect(run), re.search(r"ready on .*", self.log(run))
            expect(found or record["state"] not in FINAL, f"the job ended early: {record['reason']}")
            return found and found[0]

        return self.until(said, "the job to reach the card")

    def wait(self, run, record_as=None):
        """The record of a run that has ended. Until then, its card's readings may be kept as a fixture."""
        argv = [Path(sys.executable).with_name("contrun"), "wait", run, "--timeout", f"{_SECONDS}s"]
        with subprocess.Popen(
            argv, env=self._env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as end:
            if record_as:
                self.record(record_as, lambda _: end.poll() is None)
        record = self.inspect(run)
        expect(record["state"] in FINAL, f"after {_SECONDS}s it is {record['state']}: {record['reason']}")
        return record

    def record(self, name, go_on=lambda count: count < 2):
        self._recorder = self._recorder or recording.Recorder(self.card["index"])
        readings = [self._recorder.read()]
        while go_on(len(readings)):
            time.sleep(min(self.patience / 2, 1))
            readings.append(self._recorder.read())
        recording.save(self._fixture(f"{name}.jsonl"), readings)

    def keep(self, name, text):
        """Save text as a fixture, without what would name this machine."""
        text = re.sub(r'(?<![\w/])/[^\s"]*/(?=(?:site-packages|lib/python[\d.]+)/)', "/python/", text)
        text = re.sub(rf"{re.escape(str(self._folder))}\S*/work", "/job", text)
        text = text.replace(str(self._folder), "").replace(self.card["uuid"][4:], recording.UUID[4:])
        self._fixture(name).write_text(re.sub(rf"\b{re.escape(socket.gethostname())}\b", "HOST", text))

    def _fixture(self, name):
        return self.fixtures / (f"container-{name}" if "image" in self.keys else name)

    @contextmanager
    def stranger(self):
        """A process on the card that contrun didn't start."""
        env = os.environ | {"CUDA_VISIBLE_DEVICES": self.card["uuid"]}
        argv = [self.python, "workload.py", "hold"]
        with subprocess.Popen(argv, env=env, cwd=self._project, stdout=subprocess.PIPE) as process:
            try:
                expect(process.stdout.readline(), "the process outside contrun ended early")
                yield process
            finally:
                process.kill()

    def remove_runs(self):
        if self._runs:
            self.contrun("stop", "--grace", "0s", *self._runs, check=False)
            self.contrun("rm", "--yes", *self._runs, check=False)
        self._runs = []

    def explanations(self):
        return "\n".join(self.contrun("why", run, check=False).stdout for run in self._runs)
