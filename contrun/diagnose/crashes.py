"""A process that a signal killed raises nothing. Python's fault handler or a launcher reports it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from signal import Signals

from contrun.diagnose.tracebacks import frame_of, split_rank
from contrun.watch.evidence import Frame

_KINDS = "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception"
_FATAL = re.compile(rf"Fatal Python error: ({_KINDS})")
# The handler writes a few words at a time, so another rank's output may come between them.
_SPLIT = re.compile(rf"(?s)(Fatal Python error: )(.{{0,300}}?)({_KINDS})(?=.{{0,400}}most recent call first)")
_SIGNALS = {"S": Signals.SIGSEGV, "A": Signals.SIGABRT, "B": Signals.SIGBUS, "I": Signals.SIGILL}
_THREAD = re.compile(r"(Current thread|Stack|Thread)\b.*\(most recent call first\):")
_FRAME = re.compile(r'  File "(.+)", line (\d+) in (.+)')
_REST = re.compile(r"Extension modules: |  (?:<|\.\.\.|Garbage-collecting|Binary file |File )")
_REPORT = re.compile(
    r"rank +: (\d{1,6}) \(local_rank.*\n +exitcode +: (-?\d{1,3})\b"  # torchrun
    r"|process (\d{1,6}) terminated with (?:signal (SIG\w+)|exit code (\d{1,3}))"  # torch's spawn
    r"|process rank (\d{1,6}) with PID .* exited on (signal \d{1,2})\b"  # mpirun
)


@dataclass(frozen=True)
class Crash:
    signal: Signals | None = None
    frames: tuple[Frame, ...] = ()  # of the thread that crashed, innermost first
    rank: int | None = None
    at: int | None = None  # where its dump stood among the other lines


def without_dumps(lines: Sequence[str]) -> tuple[list[str], Crash | None]:
    """The lines that aren't the fault handler's, and the last crash that it reported."""
    kept: list[str] = []
    crash, wanted, crashed = None, False, False
    for whole in filter(None, _SPLIT.sub(r"\2\n\1\3\n", "\n".join(lines)).split("\n")):
        line = split_rank(whole)[1]
        if fatal := _FATAL.match(line):
            crash = Crash(_SIGNALS.get(fatal[1][0], Signals.SIGFPE), at=len(kept))
            crashed = False
        elif crash and (thread := _THREAD.search(line)):
            # If a library's own thread crashed, none is current, and the main one comes last.
            wanted, crashed = not crashed, crashed or thread[1] != "Thread"
            crash = replace(crash, frames=()) if wanted else crash
        elif crash and (frame := _FRAME.search(line)):
            crash = replace(crash, frames=(*crash.frames, frame_of(frame))) if wanted else crash
        elif not (crash and crash.at == len(kept) and _REST.match(line)):
            kept.append(whole)
    return kept, crash


def reported(lines: Iterable[str]) -> Crash | None:
    """The rank that a launcher saw fail. Those that it then ended, or that lost their peer, come second."""
    found = []
    for match in _REPORT.finditer("\n".join(lines)):
        rank, how = filter(None, match.groups())
        number = how.replace("signal ", "-")
        signal = next((one for one in Signals if how == one.name or number == str(-one)), None)
        found.append(Crash(signal, rank=int(rank)))
    failed = [
        one for one in reversed(found) if one.signal != Signals.SIGTERM
    ]  # torchrun's root cause is last
    return min(failed, key=lambda one: one.signal is None, default=None)
