"""Corrects the lines that py-spy gives for an old Python, and takes back any quote that can't be right."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from contrun.errors import ContrunError
from contrun.runtime.job import Job
from contrun.watch.evidence import Frame, JobProcess, Thread
from contrun.watch.kernel import procfs
from contrun.watch.stacks import line_tables, pyspy
from contrun.watch.stacks.job_files import JobFiles

_VERSION = re.compile(r"/(?:lib)?python(\d)\.(\d+)")
_SIGNED_SINCE = (3, 6)
_ANY_PYTHON = 'exec "$(command -v python || command -v python2 || command -v python3)" -E -S -c "$0" "$1"'

Stack = Sequence[Sequence[int]]


def with_true_lines(
    job: Job, process: JobProcess, files: JobFiles, hide: Callable[[str], str], seconds: float
) -> JobProcess:
    def quoted(frame: Frame) -> Frame:
        text = files.quote(frame) if frame.own else None
        return replace(frame, source=text and hide(text))

    stacks: Sequence[Stack] = ()
    if _may_be_wrong(process, files):
        with suppress(ContrunError, OSError, ValueError):
            stacks = _read_stacks(job, process.pid, seconds)
        process = replace(process, lines_in_doubt=not stacks)
    threads = (corrected(thread, stacks) for thread in process.threads)
    return replace(process, threads=tuple(replace(t, frames=tuple(map(quoted, t.frames))) for t in threads))


def corrected(thread: Thread, stacks: Sequence[Stack]) -> Thread:
    given = [frame.line for frame in thread.frames]
    agreeing = (stack for stack in stacks if [pair[0] for pair in stack[: len(given)]] == given)
    if stack := next(agreeing, None):
        frames = (replace(frame, line=pair[1]) for frame, pair in zip(thread.frames, stack, strict=False))
        return replace(thread, frames=tuple(frames))
    return thread


def _may_be_wrong(process: JobProcess, files: JobFiles) -> bool:
    frames = [frame for thread in process.threads for frame in thread.frames]
    if not any(one.line < 1 or (one.own and one.line + 256 <= len(files.lines(one.file))) for one in frames):
        return False
    paths = (procfs.link(f"/proc/{process.pid}/exe") or "", *(frame.file for frame in frames))
    version = next(filter(None, map(_VERSION.search, paths)), None)
    return version is None or (int(version[1]), int(version[2])) < _SIGNED_SINCE


def _read_stacks(job: Job, pid: int, seconds: float) -> Sequence[Stack]:
    if pyspy.may_trace(pid) or not job.attempt.container:
        return line_tables.read_stacks(pid)
    argv = ["sh", "-c", _ANY_PYTHON, Path(line_tables.__file__).read_text(), str(procfs.inner_pid(pid))]
    stacks = json.loads(pyspy.run_in_helper(job, argv, seconds)[1])
    return [[(int(given), int(true)) for given, true in stack] for stack in stacks]
