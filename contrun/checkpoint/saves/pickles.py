"""Finds where a pickle ends by stepping over its opcodes, which runs none of them.

PyTorch before 1.6 wrote five pickles and then the raw tensors, and old images still do.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO

_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ELEMENT_SIZES = {
    **dict.fromkeys((b"Byte", b"Char", b"Bool"), 1),
    **dict.fromkeys((b"Short", b"Half", b"BFloat16"), 2),
    **dict.fromkeys((b"Int", b"Float"), 4),
    **dict.fromkeys((b"Long", b"Double", b"ComplexFloat"), 8),
}
_MOST_OPCODES = 2_000_000


class _Foreign(Exception):
    """Not laid out as expected, such as joblib's arrays between opcodes, so nothing can be said."""


def is_pickle(head: bytes) -> bool:
    """Two bytes would match one raw file in 16,000, so the first opcode must fit as well."""
    if head[:2] in (b"\x80\4", b"\x80\5"):
        return head[2:3] in (b"\x95", b"")
    return head[:2] in (b"\x80\2", b"\x80\3") and head[2:3] in b"\x8a}]c("


def damage(file: BinaryIO, size: int) -> str | None:
    file.seek(0)
    from_torch = _TORCH_MAGIC in file.read(32)
    file.seek(size - 1)
    if not from_torch and file.read(1) == b".":
        return None
    file.seek(0)
    try:
        if from_torch:
            _skip_torch(file, size)
        else:
            _values(file, size)
    except EOFError:
        return f"is a {'PyTorch file' if from_torch else 'pickle'} that was cut short"
    except _Foreign:
        return None
    return None


def _skip_torch(file: BinaryIO, size: int) -> None:
    for _ in range(3):  # magic number, protocol version, system facts
        _values(file, size)
    values = _values(file, size)
    element_sizes = {
        key: _ELEMENT_SIZES.get(kind.rpartition(b"\n")[2].removesuffix(b"Storage"))
        for mark, kind, key in zip(values, values[1:], values[2:], strict=False)
        if mark == b"storage"
    }
    for key in _values(file, size):
        element = element_sizes.get(key)
        if element is None:
            raise _Foreign
        _skip(file, int.from_bytes(_take(file, 8), "little") * element, size)


def _values(file: BinaryIO, size: int) -> list[bytes]:
    """The short strings and class names of one pickle in order, with repeats looked up."""
    values: list[bytes] = []
    memo: dict[bytes, bytes] = {}
    last: bytes | None = None
    for name, argument in _opcodes(file, size):
        if name.endswith("PUT"):
            if last is not None:
                memo[argument.rstrip(b"\0")] = last
            continue
        if name.endswith("GET"):
            last = memo.get(argument.rstrip(b"\0"))
        else:
            last = argument if name.endswith(("STRING", "UNICODE")) or name == "GLOBAL" else None
        if last is not None:
            values.append(last)
    return values


def _opcodes(file: BinaryIO, size: int) -> Iterator[tuple[str, bytes]]:
    import pickletools

    table = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
    prefixes = {-2: 1, -3: 4, -4: 4, -5: 8}  # pickletools' marks for a length that comes first
    for _ in range(_MOST_OPCODES):
        opcode = table.get(_take(file, 1))
        if opcode is None:
            raise _Foreign
        if opcode.name == "STOP":
            return
        width = opcode.arg.n if opcode.arg else 0
        if width == pickletools.UP_TO_NEWLINE:
            lines = [file.readline(4096) for _ in range(2 if opcode.name in ("GLOBAL", "INST") else 1)]
            yield opcode.name, b"".join(lines).rstrip(b"\n")
            continue
        if width < 0:
            width = int.from_bytes(_take(file, prefixes[width]), "little")
        if width > 256:
            _skip(file, width, size)
            yield opcode.name, b""
        else:
            yield opcode.name, _take(file, width)
    raise _Foreign


def _take(file: BinaryIO, count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise EOFError
    return data


def _skip(file: BinaryIO, count: int, size: int) -> None:
    if file.tell() + count > size:
        raise EOFError
    file.seek(count, os.SEEK_CUR)
