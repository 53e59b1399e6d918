"""Where a job's processes stand, and which of them best explains a hang."""

from collections.abc import Sequence

from contrun.watch.evidence import JobProcess
from contrun.watch.hangs.classify import is_filter
from contrun.watch.stacks import libraries as known

Place = tuple[tuple[str, int], ...]


def delegates(process: JobProcess) -> bool:
    """Whether a process only waits for its children, so that they explain a hang better than it does."""
    main = process.main
    if main is None:
        return True
    return bool(main.wait and main.wait.kind == "child") or any(
        known.matches(pattern, known.inner(main)) for pattern in (known.JOINS_PROCESS, known.LAUNCHER)
    )


def by_blame(processes: Sequence[JobProcess]) -> tuple[JobProcess, ...]:
    """The processes, with those that best explain a hang first."""
    parents = {process.parent for process in processes}

    def rank(process: JobProcess) -> tuple[bool, ...]:
        main = process.main
        return (
            main is None or process.state in "ZX" or known.is_background(process),
            process.state not in "DTt",
            not (main and main.own_frame),
            process.pid in parents and delegates(process),
            main is not None and is_filter(process),
        )

    return tuple(sorted(processes, key=rank))


def spot(processes: Sequence[JobProcess]) -> str | None:
    """Where the job stands, in a form that holds from one attempt to the next."""
    main = processes[0].main if processes else None
    if main is None:
        return None
    frame = main.own_frame or next(iter(main.frames), None)
    return f"{frame.file}:{frame.line}" if frame else processes[0].name


def places(processes: Sequence[JobProcess]) -> dict[int, Place]:
    """Where each Python process's main thread stands, innermost first: in the user's code if it runs any."""
    found = {}
    for process in processes:
        main = process.main
        if main and main.frames and not known.is_background(process):
            frames = [frame for frame in main.frames if frame.own] or main.frames
            found[process.pid] = tuple((frame.file, frame.line) for frame in frames)
    return found


def fixed(now: Sequence[JobProcess], before: Sequence[JobProcess]) -> bool:
    """Whether every stack stands where it stood. A spin loop may move between adjacent lines."""
    here, there = places(now), places(before)
    return bool(here) and here.keys() == there.keys() and all(_near(here[pid], there[pid]) for pid in here)


def _near(one: Place, other: Place) -> bool:
    return one[1:] == other[1:] and one[0][0] == other[0][0] and abs(one[0][1] - other[0][1]) <= 1
