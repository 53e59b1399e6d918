"""What only a tracer may read of a process: its system calls, open files and Python stacks."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.job import Job
from contrun.watch import procfs, pyspy

# Shell built-ins, ls and grep: little enough for any image that has sh.
_SCRIPT = f"""
for pid; do
  cd "/proc/$pid" || continue
  echo "process $pid"
  for task in task/*; do
    call= channel=
    read -r call <"$task/syscall"
    read -r channel <"$task/wchan"
    echo "thread ${{task#task/}} ${{channel:-0}} $call"
  done
  QUOTING_STYLE=literal ls -l fd
  grep -H ^tfd: fdinfo/*
  case $(ls -l exe) in *' -> '*python*) ;; *) grep -q /libpython maps || continue ;; esac
  echo dump
  {pyspy.IN_HELPER} {" ".join(pyspy.DUMP)} --pid "$pid" 2>&1
done 2>/dev/null
"""
_OPEN_FILE = re.compile(r" (\d+) -> (.*)")
_WATCHED = re.compile(r"^tfd: *(\d+)", re.MULTILINE)
_MOST_HELPERS = 4


@dataclass
class Inside:
    """Threads are keyed by their number inside the container."""

    calls: dict[int, str] = field(default_factory=dict)
    channels: dict[int, str] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    watched: dict[int, list[int]] = field(default_factory=dict)  # the descriptors in each epoll set
    python: bool = False
    dump: str = ""  # py-spy's JSON, or its complaint
    error: str | None = None


def read_insides(job: Job, pids: Sequence[int], deadline: float) -> dict[int, Inside]:
    """Never fails: what can't be read by the monotonic `deadline` is left out, with the reason."""
    insides = {pid: _read_here(pid) for pid in pids}
    hidden = [pid for pid in pids if not pyspy.may_trace(pid)] if job.attempt.container else []
    to_dump = [pid for pid in pids if pid not in hidden]
    if hidden:
        try:
            insides.update(_read_in_helper(job, hidden, _left(deadline)))
        except NoAnswer as error:
            for pid in hidden:
                insides[pid].error = error.message
        except ContrunError:  # the image has no sh
            to_dump += [pid for pid in hidden if insides[pid].python][:_MOST_HELPERS]
    for pid in to_dump:
        if insides[pid].python:
            try:
                insides[pid].dump = _dump(job, pid, deadline)
            except ContrunError as error:
                insides[pid].error = f"{error.message}; {error.fix}" if error.fix else error.message
    return insides


def _left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise NoAnswer("py-spy gave no answer in time")
    return left


def _dump(job: Job, pid: int, deadline: float) -> str:
    # A dump that doesn't stop the job can catch a running thread between two frames, so try twice.
    with suppress(ContrunError):
        return pyspy.run_pyspy(job, pid, pyspy.DUMP, _left(deadline)).decode(errors="replace")
    return pyspy.run_pyspy(job, pid, pyspy.DUMP, _left(deadline)).decode(errors="replace")


def _read_here(pid: int) -> Inside:
    inside = Inside(files=procfs.open_files(pid), python=procfs.is_python(pid))
    for number, name in inside.files.items():
        if name == "anon_inode:[eventpoll]":
            about = procfs.read(f"/proc/{pid}/fdinfo/{number}", 256 << 10) or ""
            inside.watched[number] = [int(one) for one in _WATCHED.findall(about)]
    for tid in procfs.numbered(f"/proc/{pid}/task"):
        task = f"/proc/{pid}/task/{tid}"
        inner = procfs.field(procfs.read(f"{task}/status"), "NSpid:") or tid
        inside.calls[inner] = procfs.read(f"{task}/syscall") or ""
        inside.channels[inner] = procfs.read(f"{task}/wchan") or ""
    return inside


def _read_in_helper(job: Job, pids: Sequence[int], seconds: float) -> dict[int, Inside]:
    by_inner = {inner: pid for pid in pids if (inner := procfs.inner_pid(pid))}
    _, output, _ = pyspy.run_in_helper(job, ["sh", "-c", _SCRIPT, "sh", *map(str, by_inner)], seconds)
    found = parse_helper(output.decode(errors="replace"))
    return {pid: found[inner] for inner, pid in by_inner.items() if inner in found}


def parse_helper(output: str) -> dict[int, Inside]:
    found: dict[int, Inside] = {}
    inside = Inside()
    for line in output.split("\n"):
        if process := re.fullmatch(r"process (\d+)", line):
            inside = found.setdefault(int(process[1]), Inside())
        elif inside.python:
            inside.dump += line + "\n"
        elif line == "dump":
            inside.python = True
        elif thread := re.fullmatch(r"thread (\d+) (\S+) (running|[-\d][\da-fx ]*|)", line):
            inside.channels[int(thread[1])], inside.calls[int(thread[1])] = thread[2], thread[3]
        elif watched := re.match(r"fdinfo/(\d+):tfd: *(\d+)", line):
            inside.watched.setdefault(int(watched[1]), []).append(int(watched[2]))
        elif opened := _OPEN_FILE.search(line):
            inside.files[int(opened[1])] = opened[2]
    return found
