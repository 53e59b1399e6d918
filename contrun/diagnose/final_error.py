"""Finds the error that ended a job, among those that it survived and those that only echo another."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from signal import SIGABRT, SIGINT, SIGPIPE, Signals

from contrun.diagnose import messages
from contrun.diagnose.crashes import Crash, reported, without_dumps
from contrun.diagnose.tracebacks import FRAME, Raised, read_exceptions
from contrun.watch.evidence import Frame
from contrun.watch.output.progress import read_line
from contrun.watch.output.repeats import gist

_TROUBLE = re.compile(
    r"(?i)error|fail|exception|warn|fatal|out of memory|killed|abort|retry|cannot|unable|terminating"
)
_ERROR_RATE = re.compile(r"(?i)error\w{0,20}[ :=]+[\d.]+")
_WARNING = re.compile(r"(?i:^\W*warn(?:ing)?\b)|\bWARNING\b|\wWarning: |^\[?W\d{4} |: [WI] [\w/.-]+:\d+\]")
# Lines that libraries print on their way out, which say nothing of whether the job went on.
_TRAILER = re.compile(
    r"\s|$|wandb:|\[\d+\]:|[-=*+|]{1,5}[-=* ]|.*\.(?:cc|cpp|py):\d+\]|.*NCCL"
    r"|frame #|#\d|\S+\(\S*\+0x|.*(?:\.so\b|\[0x\w+\]$)|kaldi::"  # native stack traces
)
_ASIDE = re.compile(r"Detected at node|Node: |\d+ root error|\[?[EW]\d{4} |.*\(see above for traceback\)")
_ECHO = re.compile(messages.ECHO)
_LINES_TO_RECOVER = 6  # ordinary lines after an error that show the job outlived it, where no counter does
_LINES_AFTER_TRACEBACK = 36  # more, as its message may be long
_LOOP = 3  # as many lines that differ only in their numbers show it too
_LINES_TO_DOUBT = 2  # one line may be the error's own, or a script's remark on it
_SHOWN = 8


@dataclass(frozen=True)
class FinalError:
    """The end of a log. With no sign of an error, `text` is just its last lines."""

    headline: str = ""  # the exception's first line, if Python raised one
    cause_known: bool = False  # `headline` is an error in its own right, not the echo of another's
    text: str = ""  # what rules match: the exception with its chain, and what followed, warnings aside
    context: str = ""  # all since the job last made progress, warnings included
    frames: tuple[Frame, ...] = ()  # innermost first
    messages: tuple[str, ...] = ()  # the exception's own words, and those of each that led to it
    worker: str | None = None  # the thread or child process that raised it, if not the main one
    lines: tuple[str, ...] = ()  # for people
    before: str = ""  # the last ordinary line, which says how far the job got
    last: str = ""  # the very last line
    closing: str = ""  # the ordinary lines after its last step, where it left no exception
    stepped_on: bool = False  # it showed a new step after the exception
    rank: int | None = None  # the one that failed first
    signal: Signals | None = None  # that killed one of its processes, whose place `frames` then is

    @property
    def own_frame(self) -> Frame | None:
        return next((frame for frame in self.frames if frame.own), None)

    def is_last_word(self, pattern: str) -> bool:
        """Whether the job showed no sign of work after the last match in `text`."""
        end = max((match.end() for match in re.finditer(pattern, self.text, re.MULTILINE)), default=0)
        after = self.text[end:].splitlines()[1:]
        return not self.stepped_on and sum(map(_is_ordinary, after)) < _LINES_TO_DOUBT


class _Ordinary:
    """Counts lines of ordinary output until they show a job at work."""

    def __init__(self, enough: int) -> None:
        self._left = enough
        self._shapes: dict[str, set[str]] = {}
        self.went_on = False

    def add(self, line: str) -> None:
        if _is_ordinary(line):
            self._left -= 1
            alike = self._shapes.setdefault(re.sub(r"\d+", "#", line), set())
            alike.add(gist(line))
            self.went_on = self.went_on or self._left <= 0 or len(alike) >= _LOOP


def struck(code: int | None) -> bool:
    """Whether it is the exit code of a signal that no uncaught exception gives."""
    return code is not None and 128 < code < 160 and code - 128 not in (SIGINT, SIGPIPE)


def final_error(lines: Sequence[str], hung: bool = False, code: int | None = None) -> FinalError:
    """`code` is the exit code of a job that ended by itself."""
    lines, crash = without_dumps(lines)
    error, launcher = _last_exception(lines, hung, code), reported(lines) or Crash()
    if error.cause_known:
        return error if error.rank is not None else replace(error, rank=launcher.rank)
    if crash and not (hung or _ended_by(crash, lines, launcher.signal, code)):
        crash = None
    signal = crash.signal if crash else launcher.signal
    if signal is None:
        return replace(error, rank=launcher.rank)
    return replace(error, rank=launcher.rank, signal=signal, frames=crash.frames if crash else ())


def _ended_by(crash: Crash, lines: Sequence[str], reported: Signals | None, code: int | None) -> bool:
    """Whether the job's end fits that crash, and not one that it outlived."""
    if signal := reported or (code and struck(code) and code - 128):
        return signal == crash.signal
    return not _outlived(Raised(crash.at or 0, end=(crash.at or 0) - 1, announced=True), list(lines))


def _last_exception(lines: Sequence[str], hung: bool, code: int | None) -> FinalError:
    raised, bare = read_exceptions(lines)
    standing = _standing([one for one in raised if not one.harmless], bare, hung)
    standing = [one for one in standing if _explains(one, bare, code)]
    causes = [one for one in standing if not _ECHO.search(one.headline)]
    if not causes:
        return _without_cause(bare, raised, standing)
    # The first rank to fail brings down the others; within one process, the last exception is the fatal one.
    rank = next((one.rank for one in causes if one.rank), "") if causes[-1].rank else ""
    error = next(one for one in reversed(causes) if one.rank == rank)
    chain = error.chain()
    others = _indices(one for one in raised if one.harmless or (one not in chain and one.rank != rank))
    following = [bare[index] for index in range(chain[-1].end, len(bare)) if index not in others]
    until = min([len(bare), *(one.start for one in raised if one.start > error.end)])
    message = [line for line in bare[error.end + 1 : until] if _is_message(line) and not _ASIDE.match(line)]
    # TensorFlow 2 names only the kind of error on the first line, and the error itself after a second stack.
    headline = f"{error.headline} {message[0].strip()}" if message and error.headline[-1] == ":" else None
    return FinalError(
        headline=headline or error.headline,
        cause_known=True,
        text="\n".join([error.headline, *filter(_is_message, following)]),
        context="\n".join(bare[min(_since_progress(bare), chain[-1].start) :]),
        frames=tuple(frame for link in chain for frame in reversed(link.frames)),
        messages=(error.headline, *message[:3], *(link.headline for link in chain[1:])),
        worker=chain[-1].worker,
        rank=next((link.number for link in chain if link.number is not None), None),
        lines=(error.headline, *message[:3]),
        before=_last_ordinary(bare[: chain[-1].start]),
        last=bare[-1],
        stepped_on=bool(set(map(_step, bare[error.end + 1 :])) - {None, _reached(error, bare)}),
    )


def _without_cause(bare: list[str], raised: list[Raised], echoes: list[Raised]) -> FinalError:
    """The job left no exception of its own, so its last lines speak for it."""
    stop = echoes[0].start if echoes else len(bare)
    start = max(min(_since_progress(bare), stop), _since_ordinary_run(bare[:stop]))
    survived = _indices(one for one in raised if one not in echoes)
    framed = _indices(echoes) - {one.end for one in echoes}
    # A stack that was printed without an exception holds the user's names and source, which are no message.
    frames = {index for index, line in enumerate(bare) if FRAME.match(line)}
    sources = {index for index, line in enumerate(bare) if index - 1 in frames and line.startswith("    ")}
    left_out = survived | framed | frames | sources
    kept = (bare[index] for index in range(start, len(bare)) if index not in left_out)
    shown = [line for index, line in enumerate(bare) if index not in framed and line]
    if echoes:
        shown = [*filter(None, bare[:stop][-_SHOWN // 2 :]), *dict.fromkeys(one.headline for one in echoes)]
    return FinalError(
        headline=echoes[0].headline if echoes else "",
        text="\n".join(line for line in kept if not _WARNING.search(line)),
        context="\n".join(bare[start:]),
        frames=tuple(reversed(echoes[0].frames)) if echoes else (),
        worker=echoes[0].worker if echoes else None,
        lines=tuple(_last_drawings(shown)[-_SHOWN:]),
        before=_last_ordinary(bare[:stop]),
        last=bare[-1] if bare else "",
        closing=_closing(bare),
    )


def _standing(raised: list[Raised], bare: list[str], hung: bool) -> list[Raised]:
    """Those that the job didn't outlive."""
    standing = [one for one in raised[-50:] if not _outlived(one, bare)]
    echoed = any(_ECHO.search(one.headline) for one in standing)
    for one in raised[-50:]:
        # The other ranks go on until they miss the dead one, and a consumer until its queue is empty.
        rank_died = echoed and bool(one.rank) and any(frame.function == "<module>" for frame in one.frames)
        worker_died = hung and one.chain()[-1].worker and any(frame.own for frame in one.frames)
        if one not in standing and (rank_died or worker_died):
            standing.append(one)
    return sorted(standing, key=lambda one: one.end)


def _explains(error: Raised, bare: list[str], code: int | None) -> bool:
    """Whether the way that the job ended fits its having died of this exception."""
    after = bare[error.end + 1 :]
    ordinary = list(filter(_is_ordinary, after))
    if struck(code):
        # Native libraries often abort as Python shuts down after an exception.
        return code == 128 + SIGABRT and not ordinary
    if not code or len(ordinary) < _LINES_TO_DOUBT:
        return True
    beside = [*bare[: error.chain()[-1].start][-1:], *after[:2]]
    handled = any(re.search(messages.HANDLED, line) for line in beside)
    return not handled and not any(re.search(messages.SUCCEEDED, line) for line in ordinary)


def _reached(error: Raised, bare: list[str]) -> str | None:
    return next((step for line in reversed(bare[: error.start]) if (step := _step(line))), None)


def _outlived(error: Raised, bare: list[str]) -> bool:
    reached = _reached(error, bare)
    # One more step may be in flight as a traceback is printed.
    most_steps, most_lines = (1, _LINES_AFTER_TRACEBACK) if error.announced else (0, _LINES_TO_RECOVER)
    steps, lines = set(), _Ordinary(most_lines)
    for line in bare[error.end + 1 :]:
        if (step := _step(line)) is None:
            lines.add(line)
        elif step != reached:
            steps.add(step)
        if len(steps) > most_steps or lines.went_on:
            return True
    return False


@lru_cache(maxsize=2048)
def _step(line: str) -> str | None:
    """The figures of a line of ordinary progress, as something to compare."""
    if line.startswith((" ", "\t", "wandb:")) and not line.lstrip()[:1].isdigit():
        return None
    reading = read_line(line)
    if reading is None or _TROUBLE.search(_ERROR_RATE.sub("", line)) or re.search(messages.NAN, line):
        return None
    return f"{reading.epoch} {reading.step} {reading.loss if reading.step is None else ''}"


def _since_progress(bare: list[str]) -> int:
    """Where the job last moved on. A bar that is only redrawn as the job dies doesn't count."""
    last, start = None, 0
    for index in reversed(range(len(bare))):
        if step := _step(bare[index]):
            if last not in (None, step):
                break
            last, start = step, index + 1
    return start


def _since_ordinary_run(bare: list[str]) -> int:
    lines = _Ordinary(_LINES_TO_RECOVER)
    for index in reversed(range(len(bare))):
        lines.add(bare[index])
        if lines.went_on:
            return index
    return 0


def _closing(bare: list[str]) -> str:
    last = next((index for index in reversed(range(len(bare))) if _step(bare[index])), -1)
    return "\n".join(filter(_is_ordinary, bare[last + 1 :][-_SHOWN:]))


def _last_drawings(lines: list[str]) -> list[str]:
    """Of a progress bar's redraws, only the last."""
    bars = ["%|" in line or "[=" in line for line in lines]
    return [line for index, line in enumerate(lines) if bars[index : index + 2] != [True, True]]


def _indices(raised: Iterable[Raised]) -> set[int]:
    return {index for one in raised for index in range(one.start, one.end + 1)}


def _is_ordinary(line: str) -> bool:
    return not _TRAILER.match(line) and not _TROUBLE.search(line)


def _is_message(line: str) -> bool:
    """Source lines are left out, as one such as `except MemoryError:` would mislead a rule."""
    noise = line.startswith(("    ", "wandb:", "Caused by op")) or FRAME.match(line) or _WARNING.search(line)
    return bool(line) and not noise and not _step(line)


def _last_ordinary(bare: list[str]) -> str:
    return next((line for line in reversed(bare) if _step(line) or _is_ordinary(line)), "")
