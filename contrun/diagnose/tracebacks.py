"""Reads Python's tracebacks out of a log in which ranks, threads and progress bars write over each other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from contrun.diagnose.logger_prefix import without_logger_prefix
from contrun.watch.evidence import Frame
from contrun.watch.output.repeats import plain

FRAME = re.compile(r'\s+File "(.+)", line (\d+)(?:, in (.+))?')

_HEADER = "Traceback (most recent call last)"
_GLUED = re.compile(
    rb"(?=\[rank\d+\]:|Fatal Python error: )|(?<=[\]\d%s])(?=Traceback \(most recent|Exception in thread )"
)
# What torchrun, mpirun, Ray and srun put before each line of a worker.
_RANK = re.compile(
    r"\[rank\d+\]: ?|\[default\d+\]:|\[\d+,\d+\]<std\w+>:|\([\w ]*pid=\d+[^)]*\) | ?\d{1,3}: (?=\D)"
)
_LIBRARY = re.compile(r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<(?!string|stdin)|\.pyx$")
_ANY_NAME = re.compile(r"(?:\w+\.)+\w+(?::.*)?|_?[A-Z]\w*[a-z]\w*(?::.*)?")
_ERROR_NAME = re.compile(r"(?:\w+\.)*(?:[A-Z]\w*Error|(?:[A-Z]\w*)?Exception): .*")
_CHAINED = ("During handling of the above", "The above exception was", "Original Traceback", "-- Process ")
_HARMLESS = ("Exception ignored", "Error in atexit", "Error in sys.exitfunc", "--- Logging error")
_WORKER = re.compile(r"Exception in thread (.+):|Process (\S+):")
_TASK = re.compile(r"(?:future|task): <Task finished .*?coro=<([\w.<>]+\(\))")
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated")
_RANK_NUMBER = re.compile(r"(?:\[(?:rank|default|\d+,))?(\d{1,6})[\]:]")


@dataclass(eq=False)
class Raised:
    """One exception. `start` and `end` are the indices of its first line and of the line that names it."""

    start: int
    rank: str = ""
    end: int = 0
    headline: str = ""
    frames: list[Frame] = field(default_factory=list)  # outermost first, as printed
    announced: bool = False  # it began with Python's header
    harmless: bool = False  # Python itself said that it ignored it
    worker: str | None = None  # the thread or child process that it ended
    in_task: bool = False  # that worker is a task of asyncio's
    number: int | None = None  # of its rank
    cause: "Raised | None" = None

    def chain(self) -> list["Raised"]:
        """Itself, then each that led to it."""
        links = [self]
        while links[-1].cause:
            links.append(links[-1].cause)
        return links


def log_lines(log: bytes) -> list[str]:
    """A log as plain lines. Each redraw of a bar is a line, and a traceback glued to one is set apart."""
    return [line for raw in re.split(rb"[\r\n]", _GLUED.sub(b"\n", log)) if (line := plain(raw).rstrip())]


def split_rank(line: str) -> tuple[str, str]:
    prefix = match[0] if (match := _RANK.match(line)) else ""
    return prefix.strip(), line[len(prefix) :]


def frame_of(match: re.Match[str]) -> Frame:
    """From a match of its file, line and function."""
    return Frame(match[3] or "<module>", match[1], int(match[2][:9]), not _LIBRARY.search(match[1]))


def read_exceptions(lines: Sequence[str]) -> tuple[list[Raised], list[str]]:
    """Every exception, and the lines without their rank's prefix. Each rank is read apart from the others."""
    found: list[Raised] = []
    split = [split_rank(line) for line in lines]
    bare = without_logger_prefix([line for _, line in split])
    reading: dict[str, Raised] = {}
    latest: dict[str, Raised] = {}
    previous: dict[str, str] = {}
    for index, line in enumerate(bare):
        rank = split[index][0]
        if not line:
            continue
        above, previous[rank] = previous.get(rank, ""), line
        if _HEADER in line:
            reading[rank] = _begin(Raised(index, rank, announced=True), line, above, latest.get(rank))
        elif frame := FRAME.fullmatch(line):
            reading.setdefault(rank, Raised(index, rank)).frames.append(frame_of(frame))
        elif line.startswith("    ") and FRAME.fullmatch(above) and rank in reading and reading[rank].frames:
            reading[rank].frames[-1] = replace(reading[rank].frames[-1], source=line.strip())
        elif _names_exception(line, reading.get(rank)):
            latest[rank] = reading.pop(rank, Raised(index, rank))
            latest[rank].end, latest[rank].headline = index, line
            found.append(latest[rank])
        elif rank in reading and not reading[rank].announced and line[0] != " ":
            del reading[rank]
    return found, bare


def _begin(raised: Raised, line: str, above: str, latest: Raised | None) -> Raised:
    if worker := _WORKER.search(above):
        raised.worker = worker[1] or worker[2]
        raised.start -= 1
    elif task := _TASK.match(above):
        raised.worker, raised.in_task = f"the task {task[1]}", True
        raised.start -= 1
    if rank := _RANK_NUMBER.match(raised.rank) or _SPAWNED.match(above):
        raised.number = int(rank[1])
    if above.startswith(_CHAINED) or line.startswith(_CHAINED):
        raised.cause = latest
    raised.harmless = above.startswith(_HARMLESS) or bool(raised.cause and raised.cause.harmless)
    return raised


def _names_exception(line: str, reading: Raised | None) -> bool:
    """Under a traceback any class name will do. Alone, it has to look like an error's."""
    if reading and reading.announced and reading.frames and not line.startswith(("Epoch", "Step", "Train")):
        return bool(_ANY_NAME.fullmatch(line))
    return bool(_ERROR_NAME.fullmatch(line))


def stuck_await(lines: Sequence[str]) -> Frame | None:
    """Where an interrupted asyncio job waited: cancelling its main task raises at the innermost await."""
    cancelled = (one for one in read_exceptions(lines)[0] if one.headline.endswith("CancelledError"))
    return next((frame for one in cancelled for frame in reversed(one.frames) if frame.own), None)


def dead_task(lines: Sequence[str]) -> list[str]:
    """The report on the first task that failed with nobody awaiting it. It comes as the task is freed."""
    for one in read_exceptions(lines)[0]:
        first = one.chain()[-1]
        if first.in_task and not one.headline.endswith(("CancelledError", "KeyboardInterrupt")):
            return list(lines[first.start : one.end + 1])
    return []
