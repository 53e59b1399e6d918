"""Reads the true line of every frame out of a process of Python 2.7, 3.4 or 3.5.

Their line tables hold unsigned steps, which py-spy reads as signed ones. So each step of 128 lines or more,
such as over a long function, puts it 256 lines short, and the source alone can't tell where that happened.

A helper container runs this file with the image's own Python, so it keeps to what 2.7 understands.
"""

import json
import os
import struct
import sys

MYPY = False
if MYPY:
    from collections.abc import Iterator  # noqa: F401

# Offsets on a 64-bit machine: a thread's next, interp and frame; a code object's first line and table;
# and the bytes of a string.
_LAYOUTS = ((0, 8, 16, 96, 104, 36), (8, 16, 24, 112, 120, 32))
_FIRST_THREAD, _BACK, _CODE, _LAST_INSTRUCTION, _SIZE = 8, 24, 32, 120, 16
_MOST = 1000
_LARGEST = 4 << 20
_UNREADABLE = (EnvironmentError, OverflowError, ValueError, struct.error)


def _read(memory, address, size):
    # type: (int, int, int) -> bytes
    if address <= 0:
        raise ValueError("no address")
    os.lseek(memory, address, os.SEEK_SET)
    return os.read(memory, min(size, _LARGEST))


def _number(memory, address, kind="q"):
    # type: (int, int, str) -> int
    return int(struct.unpack(kind, _read(memory, address, struct.calcsize(kind)))[0])


def _chain(memory, address, link):
    # type: (int, int, int) -> Iterator[int]
    for _ in range(_MOST):
        if not address:
            return
        yield address
        address = _number(memory, address + link)


def _static_pointers(pid, memory):
    # type: (int, int) -> Iterator[int]
    """What the interpreter's own variables point to. Those without a first value follow its file's pages."""
    with open("/proc/" + str(pid) + "/maps") as maps:
        rows = [line.split() for line in maps]
    last = 0
    for row in rows:
        start, end = (int(one, 16) for one in row[0].split("-"))
        named = len(row) > 5 and os.path.basename(row[5]).startswith(("python", "libpython"))
        if row[1].startswith("rw") and (named or start == last):
            last = end if named else 0
            data = _read(memory, start, min(end - start, 1 << 20))
            for pointer in set(struct.unpack(str(len(data) // 8) + "q", data)):
                if pointer > 4096 and pointer % 8 == 0:
                    yield pointer


def _lines(memory, frame, layout):
    # type: (int, int, tuple[int, ...]) -> tuple[int, int]
    code, reached = _number(memory, frame + _CODE), _number(memory, frame + _LAST_INSTRUCTION, "i")
    table = _number(memory, code + layout[4])
    steps = bytearray(_read(memory, table + layout[5], _number(memory, table + _SIZE)))
    signed = true = _number(memory, code + layout[3], "i")
    for at in range(0, len(steps) - 1, 2):
        reached -= steps[at]
        if reached < 0:
            break
        true += steps[at + 1]
        signed += steps[at + 1] - (256 if steps[at + 1] >= 128 else 0)
    return signed, true


def _stacks(memory, interpreter):
    # type: (int, int) -> list[list[tuple[int, int]]]
    first = _number(memory, interpreter + _FIRST_THREAD)
    for layout in _LAYOUTS:
        if _number(memory, first + layout[1]) == interpreter:
            tops = [_number(memory, thread + layout[2]) for thread in _chain(memory, first, layout[0])]
            return [[_lines(memory, one, layout) for one in _chain(memory, top, _BACK)] for top in tops]
    return []


def read_stacks(pid):
    # type: (int) -> list[list[tuple[int, int]]]
    """For each thread and frame, innermost first: the line that py-spy gives, and the true one.

    Other lists can pass for the interpreter's, so the caller takes only a stack that agrees with py-spy's.
    """
    memory, found = os.open("/proc/" + str(pid) + "/mem", os.O_RDONLY), []
    try:
        for pointer in _static_pointers(pid, memory):
            try:
                found += _stacks(memory, pointer)
            except _UNREADABLE:
                continue
    finally:
        os.close(memory)
    return [stack for stack in found if stack]


if __name__ == "__main__":
    json.dump(read_stacks(int(sys.argv[1])), sys.stdout)
