"""Kaldi's scripts send each command's output to a file, and the main log only names that file."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from contrun.base.tree import Tree
from contrun.diagnose.facts import Facts
from contrun.diagnose.final_error import final_error
from contrun.diagnose.tracebacks import log_lines
from contrun.runtime.folders import mounts, workdir
from contrun.runtime.job import File
from contrun.runtime.registry import job_of
from contrun.spec.calls import simple_commands
from contrun.store.run import Run
from contrun.store.state import Attempt
from contrun.watch.culprit.details import job_number

# run.pl, queue.pl and slurm.pl; then train.py, which quotes the command that failed.
_NAMED = re.compile(r"log is in (\S+)|Command exited with status \d+: \S+\.pl .*?(\S+\.log)\b")
_CLOSING = re.compile(
    rb"^# (?:Ended \(code (\d{1,3})(?:; signal (\d\d?))?\)|Finished at .* with status (\d{1,3}))",
    re.MULTILINE,
)
_ERROR = re.compile(rb"^ERROR \(", re.MULTILINE)
_MOST_FILES = 200
_TAIL = 16 << 10


def named_logs(text: str) -> list[str]:
    """The files that an error points to, first one first. A `*` stands for a job's number."""
    return [match[1] or match[2].replace("JOB", "*") for match in _NAMED.finditer(text)]


def failed_log(run: Run, attempt: Attempt, pattern: str) -> tuple[str, bytes] | None:
    """The name and tail of the first such file in which this attempt recorded a failure."""
    for read in (_on_host, _in_container):
        for name, changed, tail in read(run, attempt, pattern):
            recent = changed >= attempt.created - 2  # some file systems round times down
            if recent and (closing_code(tail) or _ERROR.search(tail)):
                return posixpath.join(posixpath.dirname(pattern), name), tail
    return None


def closing_code(tail: bytes) -> int | None:
    """The exit code that run.pl or queue.pl wrote at the end of a log, with 128 + N for signal N."""
    found = _CLOSING.findall(tail)
    if not found:
        return None
    code, signal, status = found[-1]
    return 128 + int(signal) if signal else int(code or status)


def with_side_log(facts: Facts, pattern: str, path: str, tail: bytes) -> Facts:
    """The facts, with the error of the job that wrote that log in place of its launcher's."""
    lines, code = log_lines(tail), closing_code(tail)
    error = final_error([line for line in lines if not line.startswith("#")], code=code)
    closing = [line for line in lines[-1:] if line.startswith("#")]
    error = replace(error, before=facts.error.before, lines=(*error.lines, *closing))
    return replace(facts, error=error, side_log=path, side_job=job_number(pattern, path), side_code=code)


def _paths(run: Run, start: str, pattern: str) -> list[str]:
    """The path is relative to the script's folder: where the job started, or where its command went."""
    folders = [start]
    for words in simple_commands(run.spec.command):
        folders += [posixpath.join(folders[-1], word) for before, word in pairwise(words) if before == "cd"]
    return list(dict.fromkeys(posixpath.normpath(posixpath.join(one, pattern)) for one in reversed(folders)))


def _on_host(run: Run, attempt: Attempt, pattern: str) -> Iterator[File]:
    """Reads only the job's own folders, and follows no link in them."""
    folders = {one.target: one.source for one in mounts(run) if not one.named}
    if not run.spec.capabilities.isolates:
        folders[str(run.work)] = str(run.work)
    tree = Tree(folders, ())
    for path in _paths(run, workdir(run.spec), pattern):
        names = []
        # ValueError means that no folder of the job's holds it.
        with suppress(OSError, ValueError), tree.parent(path) as (folder, wanted):
            names = sorted(fnmatch.filter(os.listdir(folder), wanted))
        for name in names[:_MOST_FILES]:
            with suppress(OSError), tree.open(posixpath.join(posixpath.dirname(path), name)) as file:
                status = os.fstat(file.fileno())
                file.seek(max(status.st_size - _TAIL, 0))
                yield name, status.st_mtime, file.read(_TAIL)


def _in_container(run: Run, attempt: Attempt, pattern: str) -> Iterator[File]:
    """For a recipe inside the image, or behind a link."""
    for name, changed, data in job_of(run, attempt).logs_inside(lambda start: _paths(run, start, pattern)):
        yield name, changed, data[-_TAIL:]
