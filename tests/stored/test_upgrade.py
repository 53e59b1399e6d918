"""Runs go on over an upgrade in place. With CONTRUN_TEST_WIDE=1 there are more variants."""

import json
import os
import shlex
import shutil
from contextlib import suppress
from subprocess import PIPE

import psutil
import pytest

from contrun.store.home import Home
from tests.core import trainer
from tests.core.training import causes, trainer_keys
from tests.rig.polling import eventually
from tests.stored.installation import CHECKOUT, Installation

pytestmark = pytest.mark.slow

WIDE = bool(os.environ.get("CONTRUN_TEST_WIDE"))
# Its first attempts get no further than the hold, where they wait for `crash` and die of a signal.
CRASHING = """
if [ $CONTRUN_ATTEMPT -le $HELD_ATTEMPTS ]; then
    python3 train.py &
    until [ -e crash-$CONTRUN_ATTEMPT ]; do sleep 0.1; done
    kill -9 $!; : > exp/state.json; kill -SEGV $$
fi
python3 train.py
"""
# A process of the release would take an ImportError from one of these for a fault of its run.
LATE_IMPORTS = """api.remove api.start api.stop checkpoint.committing checkpoint.keeper checkpoint.resume
    cluster.login code.freeze code.git code.thaw diagnose.conclude gpu.guard gpu.leases gpu.probe
    runtime.host spec.load store.blocks supervise.policy views.news views.sender"""
PRINT_THOSE_UNNOTICED = """
import contrun.supervise.supervisor, importlib, os, sys
print(flush=True)
input()
for name in sys.argv[1:]:
    if not os.fork():
        try:
            importlib.import_module(f"contrun.{name}")
        except Exception as error:
            if "was upgraded" in str(error):
                os._exit(0)
        print(name, flush=True)
        os._exit(0)
    os.wait()
"""


class Runs:
    """Reads the state folder in this process, so that no command is typed unless the test says so."""

    def __init__(self, contrun):
        self.contrun, self.home = contrun, Home(contrun.home)

    def up(self, name, hold=22, env=(), **keys):
        usual = trainer_keys(self.contrun, HOLD=hold, **dict(env))
        return self.contrun.up(name=name, **usual | keys)

    def state(self, name):
        return self.home.find_one(name).state()

    def log(self, name, attempt):
        path = self.home.find_one(name).attempt_folder(attempt) / "output.log"
        return path.read_text() if path.exists() else ""

    def hold(self, name, attempt=1):
        eventually(lambda: "holding" in self.log(name, attempt), f"{name} to hold")
        eventually(lambda: self.state(name).checkpoints, f"a checkpoint of {name}")

    def touch(self, name, file):
        (self.home.find_one(name).work / file).touch()

    def assert_succeeds(self, name, *expected):
        state = eventually(lambda: (found := self.state(name)).finished and found, f"{name} to end")
        assert [one.outcome.cause for one in state.attempts] == [*expected, "completed"]
        assert state.state == "succeeded"
        assert self.log(name, state.last.number).endswith(f"weights {trainer.weights_after(40, '0')}\n")
        folder = self.home.find_one(name).path
        closing = next((folder / "checkpoints" / state.checkpoints[-1].id).rglob("state.json"))
        assert json.loads(closing.read_text())[0] == 40
        assert "Traceback" not in (folder / "supervisor.log").read_text()


def boot_entry(contrun):
    """The command that `boot enable` gives to a stand-in for crontab."""
    table = contrun.root / "crontab"
    contrun.write("../bin/systemctl", "#!/bin/sh\nexit 1\n", 0o755)
    script = f'#!/bin/sh\nif [ "$1" = -l ]; then cat {table}; else cat >{table}; fi\n'
    contrun.write("../bin/crontab", script, 0o755)
    contrun("boot", "enable", env={"PATH": f"{contrun.root}/bin:{contrun.env['PATH']}"})
    return shlex.split(table.read_text().removeprefix("@reboot").partition(">")[0])


def outdated(contrun):
    found = []
    for process in contrun.processes():
        with suppress(psutil.Error):
            found += [process] if process.cmdline()[1:2] == ["-m"] else []
    return found


@pytest.mark.parametrize("first", ["nothing", "command", *(["boot"] if WIDE else [])])
def test_the_releases_runs_all_finish(contrun, tmp_path_factory, first):
    installation, runs = Installation(contrun, tmp_path_factory), Runs(contrun)
    runs.up("stopped", runtime="host")
    runs.hold("stopped")
    contrun("stop", "stopped")
    runs.up("host", runtime="host")
    runs.up("docker", command=CRASHING, env={"HELD_ATTEMPTS": 1})
    runs.up("queued", hold=-1, runtime="host", after=["host"])
    boot, waiting = boot_entry(contrun), contrun.popen("wait", "host")
    following = contrun.popen("logs", "-f", "docker")
    assert following.stdout.readline().startswith(b"from 0")
    runs.hold("host")
    runs.hold("docker")
    eventually(lambda: len(outdated(contrun)) == 4, "a dispatcher, two supervisors and a spare")
    jobs = [runs.state(name).last.root for name in ("host", "docker")]
    script = contrun.write("../importer.py", PRINT_THOSE_UNNOTICED)
    importer = contrun.spawn([installation.python, script, *LATE_IMPORTS.split()], stdin=PIPE)
    importer.stdout.readline()

    installation.upgrade()
    assert importer.communicate(b"\n") == (b"", b"")
    if first == "command":
        contrun("ps")
    elif first == "boot":
        for process in (waiting, following):
            process.kill()
        contrun.kill_processes()
        assert contrun.spawn(boot).wait(60) == 0
    if first != "nothing":
        eventually(lambda: not outdated(contrun), "the release's processes to go")
        eventually(lambda: all(runs.state(name).supervisor.alive() for name in ("host", "docker")))
    assert all(job.alive() for job in jobs)
    runs.touch("docker", "crash-1")
    runs.touch("host", "go")

    runs.assert_succeeds("host")
    runs.assert_succeeds("queued")
    runs.assert_succeeds("docker", "error")
    assert runs.log("docker", 2).startswith("from 20 ")
    assert contrun.job_containers() == []
    if first != "boot":  # the release's commands have read what the new code wrote
        assert (waiting.wait(60), following.wait(60)) == (0, 0)
        assert following.stdout.read().endswith(runs.log("docker", 2).encode())
    contrun("resume", "stopped")
    runs.assert_succeeds("stopped", "stopped")
    assert runs.log("stopped", 2).startswith("from 22 ")
    booted = contrun.spawn(boot)
    assert (booted.wait(60), booted.stderr.read()) == (0, b"")


def test_a_later_upgrade_is_noticed_unasked(host_contrun):
    contrun, runs = host_contrun, Runs(host_contrun)
    package = shutil.copytree(CHECKOUT / "contrun", contrun.root / "packages/contrun")
    contrun.env["PYTHONPATH"] = str(package.parent)
    runs.up("job")
    runs.hold("job")
    late = "import contrun.{}; print(flush=True); input(); import contrun.api.remove"
    command, program = (
        contrun.spawn([contrun.python, "-c", late.format(first)], stdin=PIPE) for first in ("cli", "api")
    )
    for process in (command, program):
        process.stdout.readline()

    (package / "base/version.py").write_text('__version__ = "99.0"\n')
    for log in (*contrun.home.glob("hosts/*/dispatcher.log"), *contrun.home.glob("runs/*/supervisor.log")):
        eventually(lambda log=log: "was upgraded" in log.read_text(), f"a restart in {log}")
    assert command.communicate(b"\n")[1].decode().splitlines() == [
        "contrun was upgraded or removed meanwhile. Runs go on; type the command again."
    ]
    assert command.returncode == os.EX_TEMPFAIL
    assert b"ContrunError: contrun was upgraded" in program.communicate(b"\n")[1]
    assert runs.state("job").last.root.alive()
    runs.touch("job", "go")
    runs.assert_succeeds("job")


if WIDE:

    def test_a_supervisor_that_needs_no_import_still_starts_its_next_attempt(any_contrun, tmp_path_factory):
        """After one retry it has loaded all of the release that another takes."""
        installation, runs = Installation(any_contrun, tmp_path_factory), Runs(any_contrun)
        # The same failure twice would end the run.
        command = CRASHING.replace(": > exp/state.json; kill -SEGV", "kill -$((15 - 4 * CONTRUN_ATTEMPT))")
        runs.up("job", command=command, env={"HELD_ATTEMPTS": 2})
        runs.hold("job")
        runs.touch("job", "crash-1")
        runs.hold("job", 2)
        installation.upgrade()
        runs.touch("job", "crash-2")
        runs.assert_succeeds("job", "error", "error")

    def test_an_upgrade_between_attempts(host_contrun, tmp_path_factory):
        installation, runs = Installation(host_contrun, tmp_path_factory), Runs(host_contrun)
        command = "[ $CONTRUN_ATTEMPT = 2 ] || kill -SEGV $$"
        run = host_contrun.up(command=command, resume={"delay": "5s"}, watchdog={"patience": "1s"})
        eventually(lambda: runs.state(run).state == "retrying")
        supervisor = psutil.Process(runs.state(run).supervisor.pid)
        supervisor.suspend()
        installation.upgrade()
        supervisor.resume()
        eventually(lambda: runs.state(run).finished)
        assert causes(host_contrun.wait(run)) == ["error", "completed"]

    def test_a_preparer_of_the_release_finishes_its_setup(contrun, tmp_path_factory):
        installation, runs = Installation(contrun, tmp_path_factory), Runs(contrun)
        contrun.popen("up", contrun.spec(name="job", setup="sleep 3; echo made >/made", command="cat /made"))
        (preparer,) = eventually(
            lambda: [one for one in contrun.processes() if "contrun.supervise.preparer" in one.cmdline()]
        )
        eventually(contrun.containers)
        preparer.suspend()
        installation.upgrade()
        preparer.resume()
        eventually(lambda: runs.state("job").finished)
        assert (runs.state("job").state, runs.log("job", 1)) == ("succeeded", "made\n")
