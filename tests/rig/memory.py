"""A runtime and a clock in memory, on which a real supervisor goes through days in milliseconds.

A job is a line of shell, of which this much is understood: commands joined by `;`, with $NAME expanded;
`echo`, `printf`, `sleep`, `exit`, `touch`, `kill -N $$`, `trap 'COMMANDS' SIGNAL` and `[ A = B ] && COMMAND`.
The conformance suite holds it to what the real runtimes do.
"""

import heapq
import itertools
import shlex
import signal
import time
from string import Template

from contrun.base.clock import Clock
from contrun.errors import NoAnswer
from contrun.runtime import environment
from contrun.runtime.job import JobStatus, after_restart
from contrun.runtime.launcher import Launcher
from contrun.runtime.protocol import Checked, Runtime

_LONGEST = 10**6


class FakeClock(Clock):
    """Time passes only in `sleep`. `elapsed` counts from its making."""

    def __init__(self):
        self.elapsed, self._epoch, self._timers, self._order = 0.0, time.time(), [], itertools.count()

    def time(self):
        return self._epoch + self.elapsed

    def monotonic(self):
        return 1000 + self.elapsed

    def after(self, seconds, call):
        heapq.heappush(self._timers, (self.elapsed + seconds, next(self._order), call))

    def sleep(self, seconds, until_gone=None):
        """Like a supervisor's sleep, it is cut short by whatever happens."""
        end = self.elapsed + max(seconds, 0.001)
        assert end < _LONGEST, "the run never ends"
        if self._timers and self._timers[0][0] <= end:
            self.elapsed, _, call = heapq.heappop(self._timers)
            call()
        else:
            self.elapsed = end


class Shell:
    """One started job."""

    def __init__(self, clock, line, env, work, write, exited=lambda code: None):
        self._clock, self._env, self._work, self._write, self._exited = clock, env, work, write, exited
        self.code, self.signals, self._traps = None, [], {}
        self._go_on(self._parse(line))

    def _parse(self, line):
        words = shlex.shlex(line, posix=True, punctuation_chars=";")
        words.whitespace_split = True
        groups = itertools.groupby(words, ";".__eq__)
        return [
            [Template(word).safe_substitute(self._env) for word in group] for end, group in groups if not end
        ]

    def _go_on(self, commands):
        self._commands = commands
        while self.code is None:
            match commands.pop(0) if commands else ["exit", "0"]:
                case ["[", left, "=", right, "]", "&&", *command]:
                    commands[:0] = [command] if left == right else []
                case ["echo", *words]:
                    self._write(" ".join(words) + "\n")
                case ["printf", text]:
                    self._write(text.replace("\\n", "\n"))
                case ["touch", name]:
                    (self._work / name).touch()
                case ["trap", line, name]:
                    self._traps[name] = line
                case ["exit", code]:
                    self.end(int(code))
                case ["kill", number, "$"]:
                    self.end(128 - int(number))
                case ["sleep", seconds]:
                    self._clock.after(
                        float(seconds), lambda: self._commands is commands and self._go_on(commands)
                    )
                    return
                case unknown:
                    raise NotImplementedError(unknown)

    def signal(self, name):
        if self.code is None:
            self.signals.append((name, self._clock.elapsed))
            if name not in self._traps:
                self.end(128 + signal.Signals[f"SIG{name}"])
            elif self._traps[name]:
                self._go_on(self._parse(self._traps[name]) + self._commands)

    def end(self, code):
        self.code = code
        self._exited(code)


class MemoryJob:
    def __init__(self, runtime, run, attempt):
        self._runtime, self.run, self.attempt = runtime, run, attempt
        self._key, self._launcher = (run.id, attempt.number), Launcher(run.attempt_folder(attempt.number))
        self._env = environment.on_host(run, attempt)

    @property
    def _shell(self):
        return self._runtime.started.get(self._key)

    def create(self, launch):
        self._runtime.ask("create")
        self._runtime.created[self._key] = launch
        self._launcher.install("", {})
        return None, []

    def start(self):
        self._runtime.ask("start")
        if not self._launcher.claimed():
            (self._launcher.control / "claim").touch()
            launch = self._runtime.created[self._key]
            self._runtime.started[self._key] = Shell(
                self._runtime.clock,
                launch.command,
                self._env | launch.env,
                self.run.work,
                self._log,
                self._exited,
            )

    def _log(self, text):
        with self._launcher.log.open("a") as file:
            file.write(text)

    def _exited(self, code):
        (self._launcher.control / "exit").write_text(str(code))

    def status(self):
        if not self.attempt.on_this_boot():
            return after_restart(self._launcher)
        if self._runtime.silent:
            return JobStatus("unknown")
        if self._shell is None:
            return JobStatus("created" if self._key in self._runtime.created else "absent")
        if self._shell.code is None:
            return JobStatus("running")
        return JobStatus("exited", self._shell.code, **self._runtime.ends.get(self._key, {}))

    def pids(self):
        return []

    def paused(self):
        return self._runtime.paused

    def signal(self, name):
        self._launcher.expect_stop()
        if not self._runtime.unkillable:
            self._shell.signal(name)

    def kill(self):
        self.signal("KILL")

    def execute(self, argv, seconds):
        output = []
        shell = Shell(self._runtime.clock, argv[2], self._env, self.run.work, output.append)
        return shell.code, "".join(output).encode()

    def monitors(self):
        return {}

    def surroundings(self, image):
        return iter(())

    def logs_inside(self, patterns):
        return iter(())

    def wrote_files(self):
        code = self.run.frozen_code()
        return any(not (code and (code / one.name).exists()) for one in self.run.work.iterdir())

    def hand_back(self):
        pass

    def remove(self):
        self._runtime.ask("remove")
        self._runtime.created.pop(self._key, None)


class MemoryRuntime(Runtime):
    """`silent`, `paused` and `unkillable` may be set at any time. `failing` maps a call to its error."""

    def __init__(self, clock):
        self.clock, self.created, self.started, self.ends, self.failing = clock, {}, {}, {}, {}
        self.silent = self.paused = self.unkillable = False

    def ask(self, call):
        if self.silent:
            raise NoAnswer(f"the runtime gave no answer when asked to {call}")
        if call in self.failing:
            raise self.failing.pop(call)

    def interrupt(self, code=137, **status):
        """End every job from outside. `status` has fields of JobStatus, such as `interrupted="engine"`."""
        for key, shell in self.started.items():
            if shell.code is None:
                self.ends[key] = status
                shell.end(code)

    def check(self, home, specs, image_id, endpoint):
        return Checked()

    def job(self, run, attempt):
        return MemoryJob(self, run, attempt)

    def preview(self, run, attempt, checked):
        return {"command": run.spec.command}
