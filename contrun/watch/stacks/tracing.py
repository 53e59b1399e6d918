"""What only a tracer may read of a process: its system calls, open files and Python stacks."""

import os
import re
import stat
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.job import Job
from contrun.watch.kernel import procfs, waits
from contrun.watch.stacks import pyspy

_MACHINE = os.uname().machine
_POINTERS = " ".join(
    f"{call}) at=${index + 2} ;;" for call, index in waits.timeout_pointers(_MACHINE).items()
)

# Shell built-ins, ls, grep, dd and od: little enough for any image that has sh.
_SCRIPT = f"""
for pid; do
  cd "/proc/$pid" || continue
  echo "process $pid"
  for task in task/*; do
    call= channel=
    read -r call <"$task/syscall"
    read -r channel <"$task/wchan"
    echo "thread ${{task#task/}} ${{channel:-0}} $call"
    {{ read -r _ got; read -r _ gave; }} <"$task/io" && echo "moved ${{task#task/}} $got $gave"
    set -- $call
    case $1 in {_POINTERS} *) at=0x0 ;; esac
    [ "$at" = 0x0 ] || echo timeout "${{task#task/}}" $(dd if=mem bs=1 skip=$((at)) count=16 | od -An -td8)
  done
  QUOTING_STYLE=literal ls -l fd
  grep -H ^tfd: fdinfo/*
  case $(ls -l exe) in *' -> '*python*) ;; *) grep -q /libpython maps || continue ;; esac
  echo dump
  {pyspy.IN_HELPER} {" ".join(pyspy.DUMP)} --pid "$pid" 2>&1
done 2>/dev/null
"""
_OPEN_FILE = re.compile(r"l(.)(.).*? (\d+) -> (.*)")
_WATCHED = re.compile(r"^tfd: *(\d+)", re.MULTILINE)
_MOST_HELPERS = 4


@dataclass
class Trace:
    """Threads are keyed by their number inside the container."""

    calls: dict[int, str] = field(default_factory=dict)
    channels: dict[int, str] = field(default_factory=dict)
    moved: dict[int, tuple[int, int]] = field(default_factory=dict)  # bytes read and written
    timeouts: dict[int, tuple[int, int]] = field(default_factory=dict)  # seconds, and their fraction
    files: dict[int, str] = field(default_factory=dict)
    readable: set[str] = field(default_factory=set)  # of those files, by name
    writable: set[str] = field(default_factory=set)
    watched: dict[int, list[int]] = field(default_factory=dict)  # the descriptors in each epoll set
    python: bool = False
    dump: str = ""  # py-spy's JSON, or its complaint
    error: str | None = None

    def note_ends(self, name: str, reads: bool, writes: bool) -> None:
        if reads:
            self.readable.add(name)
        if writes:
            self.writable.add(name)


def read_traces(job: Job, pids: Sequence[int], deadline: float) -> dict[int, Trace]:
    """Never fails: what can't be read by the monotonic `deadline` is left out, with the reason."""
    traces = {pid: _read_here(pid) for pid in pids}
    hidden = [pid for pid in pids if not pyspy.may_trace(pid)] if job.attempt.container else []
    to_dump = [pid for pid in pids if pid not in hidden]
    if hidden:
        try:
            traces.update(_read_in_helper(job, hidden, _left(deadline)))
        except NoAnswer as error:
            for pid in hidden:
                traces[pid].error = error.message
        except ContrunError:  # the image has no sh
            to_dump += [pid for pid in hidden if traces[pid].python][:_MOST_HELPERS]
    for pid in to_dump:
        if traces[pid].python:
            try:
                traces[pid].dump = _dump(job, pid, deadline)
            except ContrunError as error:
                traces[pid].error = f"{error.message}; {error.fix}" if error.fix else error.message
    return traces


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


def _read_here(pid: int) -> Trace:
    trace = Trace(files=procfs.open_files(pid), python=procfs.is_python(pid))
    for number, name in trace.files.items():
        with suppress(OSError):
            mode = os.lstat(f"/proc/{pid}/fd/{number}").st_mode
            trace.note_ends(name, reads=bool(mode & stat.S_IRUSR), writes=bool(mode & stat.S_IWUSR))
        if name == "anon_inode:[eventpoll]":
            about = procfs.read(f"/proc/{pid}/fdinfo/{number}", 256 << 10) or ""
            trace.watched[number] = [int(one) for one in _WATCHED.findall(about)]
    for tid in procfs.numbered(f"/proc/{pid}/task"):
        task = f"/proc/{pid}/task/{tid}"
        inner = procfs.field(procfs.read(f"{task}/status"), "NSpid:") or tid
        trace.calls[inner] = procfs.read(f"{task}/syscall") or ""
        trace.channels[inner] = procfs.read(f"{task}/wchan") or ""
        io = procfs.read(f"{task}/io")
        trace.moved[inner] = (procfs.field(io, "rchar:") or 0, procfs.field(io, "wchar:") or 0)
        if address := waits.timeout_address(trace.calls[inner], _MACHINE):
            with suppress(OSError, OverflowError, struct.error), open(f"/proc/{pid}/mem", "rb", 0) as memory:
                trace.timeouts[inner] = struct.unpack("=qq", os.pread(memory.fileno(), 16, address))
    return trace


def _read_in_helper(job: Job, pids: Sequence[int], seconds: float) -> dict[int, Trace]:
    by_inner = {inner: pid for pid in pids if (inner := procfs.inner_pid(pid))}
    _, output, _ = pyspy.run_in_helper(job, ["sh", "-c", _SCRIPT, "sh", *map(str, by_inner)], seconds)
    found = parse_helper(output.decode(errors="replace"))
    return {pid: found[inner] for inner, pid in by_inner.items() if inner in found}


def parse_helper(output: str) -> dict[int, Trace]:
    found: dict[int, Trace] = {}
    trace = Trace()
    for line in output.split("\n"):
        if process := re.fullmatch(r"process (\d+)", line):
            trace = found.setdefault(int(process[1]), Trace())
        elif trace.python:
            trace.dump += line + "\n"
        elif line == "dump":
            trace.python = True
        elif thread := re.fullmatch(r"thread (\d+) (\S+) (running|[-\d][\da-fx ]*|)", line):
            trace.channels[int(thread[1])], trace.calls[int(thread[1])] = thread[2], thread[3]
        elif pair := re.fullmatch(r"(moved|timeout) (\d+) (\d+) (\d+)", line):
            kept = trace.moved if pair[1] == "moved" else trace.timeouts
            kept[int(pair[2])] = (int(pair[3]), int(pair[4]))
        elif watched := re.match(r"fdinfo/(\d+):tfd: *(\d+)", line):
            trace.watched.setdefault(int(watched[1]), []).append(int(watched[2]))
        elif opened := _OPEN_FILE.match(line):
            trace.files[int(opened[3])] = opened[4]
            trace.note_ends(opened[4], reads=opened[1] == "r", writes=opened[2] == "w")
    return found
