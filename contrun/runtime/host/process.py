"""An attempt as a plain process tree on the host."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from contrun.base.machine import Process, process_stat
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime import changes, environment, folders, launcher
from contrun.runtime.hooks import Monitor
from contrun.runtime.host.memory import MemoryCheck
from contrun.runtime.job import File, JobStatus, Launch, StartError, after_restart
from contrun.store.run import Run
from contrun.store.state import Attempt


def host_workdir(run: Run) -> Path:
    seen = folders.workdir(run.spec)
    inside = folders.under_work(seen)
    return run.work / inside if inside else Path(seen)


class HostJob:
    def __init__(self, run: Run, attempt: Attempt) -> None:
        self.run, self.attempt = run, attempt
        self._launcher = launcher.Launcher(run.attempt_folder(attempt.number))
        self._env = environment.on_host(run, attempt) | attempt.launch.get("env", {})

    def create(self, launch: Launch) -> tuple[str | None, list[str]]:
        for mount in folders.mounts(self.run):
            if mount.target.startswith(f"{folders.AFTER}/"):
                _link(self.run.path, mount.target.lstrip("/"), mount.source)
            elif (inside := folders.under_work(mount.target)) and inside != ".":
                _link(self.run.work, inside, mount.source)
        if inside := folders.under_work(folders.workdir(self.run.spec)):
            folders.make_inside(self.run.work, inside)
        workdir = host_workdir(self.run)
        if not workdir.is_dir():
            raise StartError(f"the workdir {workdir} is not a folder", "correct `workdir`")
        spec = self.run.spec
        self._launcher.install(launcher.plan(spec, launch, spec.entrypoint or (), self._env, workdir), {})
        return None, []

    def start(self) -> Process | None:
        settings = {
            # The id lets other users see that the lease is in use, before its holders are published.
            "argv": [launcher.SCRIPT, f"/{self.run.id}/"],
            "env": self._env,
            "ulimits": dict(self.run.spec.resources.ulimits),
        }
        try:
            starter = subprocess.run(
                [sys.executable, "-I", "-S", Path(__file__).with_name("start.py")],
                input=json.dumps(settings).encode(),
                cwd=self._launcher.folder,
                capture_output=True,
                timeout=60,
            )
        except subprocess.TimeoutExpired as error:
            raise NoAnswer("the job's launcher has not started yet") from error
        root = self._root()
        if root is None:
            raise StartError(starter.stderr.decode(errors="replace").strip() or "the launcher did not start")
        return root

    def _root(self) -> Process | None:
        if self.attempt.root:
            return self.attempt.root
        try:
            pid, started = os.readlink(self._launcher.folder / "root").split()
        except OSError:
            return None
        return Process(int(pid), int(started), self.attempt.boot)

    def status(self) -> JobStatus:
        if not self.attempt.on_this_boot():
            return after_restart(self._launcher)
        root = self._root()
        if root is None:
            return JobStatus("absent")
        record = self._launcher.exit()
        if root.alive() or (record is None and self._strays(root)):
            return JobStatus("running")
        record = self._launcher.exit()
        if not self._launcher.claimed():
            return JobStatus("exited", start_error=f"the launcher can't write in {self._launcher.control}")
        return JobStatus(
            "exited", record.code if record else None, interrupted="host" if self._launcher.lapsed() else None
        )

    def pids(self) -> list[int]:
        root = self._root()
        if root is None or not self.attempt.on_this_boot():
            return []
        return launcher.job_pids(root) if root.alive() else self._strays(root)

    def _strays(self, root: Process) -> list[int]:
        """The job's processes once someone has killed its launcher, known by their environment."""
        marks = {f"CONTRUN_RUN={self.run.id}".encode(), f"CONTRUN_ATTEMPT={self.attempt.number}".encode()}
        found = []
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            stat = process_stat(pid)
            if stat and stat.started >= root.started and stat.session == root.pid:
                with suppress(OSError):
                    own = Path(f"/proc/{pid}/comm").read_bytes().strip() in (
                        b"job-output",
                        b"job-signals",
                        b"cat",
                    )
                    if not own and marks <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                        found.append(pid)
        return found

    def paused(self) -> bool:
        return False

    def signal(self, name: str) -> None:
        self._launcher.expect_stop()
        root = self._root()
        # The launcher knows which processes carry the job's output, and signals those last.
        if name != "KILL" and root and root.alive() and self._launcher.send(name):
            return
        pids = self.pids()
        for number in (signal.Signals[f"SIG{name}"], signal.SIGCONT):
            for pid in pids:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def kill(self) -> None:
        self.signal("KILL")

    def execute(self, argv: Sequence[str], seconds: float) -> tuple[int, bytes]:
        try:
            done = subprocess.run(
                argv,
                env=self._env,
                cwd=host_workdir(self.run),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired as error:
            raise NoAnswer(f"`{argv[0]}` gave no answer within {seconds:g}s") from error
        except OSError as error:
            raise ContrunError(f"can't run {argv[0]}: {error.strerror}") from error
        return done.returncode, done.stdout

    def attach(self, argv: Sequence[str]) -> int:
        """This process becomes the command."""
        env = self._env | environment.terminal()
        argv = argv or [env.get("SHELL") or "/bin/sh"]
        os.chdir(host_workdir(self.run))
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.execvpe(argv[0], list(argv), env)
        except OSError as error:
            print(f"contrun: can't run {argv[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126

    def monitors(self) -> Mapping[str, Callable[[], Monitor]]:
        limit = self.run.spec.resources.memory
        return {"the memory check": lambda: MemoryCheck(self, limit)} if limit else {}

    def surroundings(self, image: str | None) -> Iterator[Mapping[str, Any]]:
        from contrun.runtime.packages import of_host_job

        yield {"pythons": of_host_job(self)}

    def logs_inside(self, patterns: Callable[[str], Iterable[str]]) -> Iterator[File]:
        return iter(())

    def wrote_files(self) -> bool:
        return changes.wrote_in(folders.writable_folders(self.run), self._launcher.plan)

    def hand_back(self) -> None:
        """A host job always runs as the caller."""

    def remove(self) -> None:
        """Nothing outlives the process tree."""


def _link(top: Path, relative: str, source: str) -> None:
    parent = folders.make_inside(top, os.path.dirname(relative))
    path = top / relative
    if parent and os.path.realpath(path) == os.path.realpath(source):
        return
    if parent and path.is_dir() and not path.is_symlink():
        with suppress(OSError):
            path.rmdir()
    if parent is None or os.path.lexists(path):
        raise StartError(
            f"{path} is in the way of the link to {source}", "move it, or give the volume another target"
        )
    path.symlink_to(source)
