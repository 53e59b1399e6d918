"""TensorFlow's files: the index of a save, its graph, and the `checkpoint` file that points to it."""

import io
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

DATA = re.compile(r"(.*)\.data-(\d{5})-of-(\d{5})$")

_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER = 48
_POINTER_TARGET = re.compile(rb'^model_checkpoint_path: *"(.*)"', re.M)
_POINTER_LINE = re.compile(rb"""\s*(\w+: *("([^"\\\0]|\\[0-3][0-7][0-7]|\\[\\"'nrt])*"|[\d.e+]+)\s*)?""")


def prefix(path: str) -> str | None:
    """The name by which TensorFlow knows the save that this file is part of."""
    match = DATA.match(path)
    return match[1] if match else path.rpartition(".")[0] if path.endswith((".index", ".meta")) else None


def shard_sizes(index: BinaryIO) -> list[int] | None:
    """The bytes that each data file must hold, or None if the index is compressed.

    Raises ValueError if it is no whole index. It is a LevelDB table from tensor names to their places.
    """
    size = index.seek(0, os.SEEK_END)
    index.seek(max(size - _FOOTER, 0))
    footer = io.BytesIO(index.read())
    if size < _FOOTER or not footer.getvalue().endswith(_TABLE_MAGIC):
        raise ValueError("no footer")
    sizes: list[int] = []
    try:
        _varint(footer), _varint(footer)
        for _, handle in _block(index, footer, size):
            for key, value in _block(index, io.BytesIO(handle), size):
                fields = dict(_numbers(io.BytesIO(value), len(value)))
                if not key:
                    sizes = [0] * min(fields.get(1, 1), 99999)
                else:
                    shard = fields.get(3, 0)
                    sizes[shard] = max(sizes[shard], fields.get(4, 0) + fields.get(5, 0))
    except NotImplementedError:
        return None
    except IndexError:
        raise ValueError("no header") from None
    return sizes


def _block(file: BinaryIO, handle: BinaryIO, size: int) -> Iterator[tuple[bytes, bytes]]:
    offset, length = _varint(handle), _varint(handle)
    if offset + length + 5 > size:
        raise ValueError("block past the end")
    file.seek(offset)
    data = file.read(length + 1)
    if data[-1]:
        raise NotImplementedError
    restarts = int.from_bytes(data[-5:-1], "little")
    if not restarts:
        raise ValueError("blank block")
    entries, key = io.BytesIO(data), b""
    while entries.tell() < length - 4 * (restarts + 1):
        shared, fresh, value = _varint(entries), _varint(entries), _varint(entries)
        if fresh + value > length:
            raise ValueError("entry past the end")
        key = key[:shared] + entries.read(fresh)
        yield key, entries.read(value)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("unfinished number")


def _numbers(message: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """The integer fields of a protocol buffer, stepping over the others."""
    while message.tell() < size:
        number, wire = divmod(_varint(message), 8)
        if not number or wire not in (0, 1, 2, 5):
            raise ValueError("not a field")
        if wire == 0:
            yield number, _varint(message)
            continue
        length = _varint(message) if wire == 2 else 8 if wire == 1 else 4
        if message.tell() + length > size:
            raise ValueError("field past the end")
        message.seek(length, os.SEEK_CUR)


def graph_damage(file: BinaryIO) -> str | None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        list(_numbers(file, size))
    except ValueError:
        return "is a graph that was cut short"
    return None if size else "is empty"


def mended_pointer(text: bytes, folder: str, sound: Sequence[str]) -> bytes | None:
    """New text for the pointer in `folder`, or None if it names a sound save there as it stands.

    `sound` are the base names of the whole saves in the folder, oldest first. TensorFlow takes a pointer
    that it can't follow to mean that there is no save, and starts from zero.
    """
    named = pointer_target(text) or ""
    name = posixpath.basename(named)
    if not sound:
        return None
    if name in sound and posixpath.normpath(posixpath.join(folder, named)) == posixpath.join(folder, name):
        return None
    kept = sound[: sound.index(name) + 1] if name in sound else sound
    rows = [("model_checkpoint_path", kept[-1]), *(("all_model_checkpoint_paths", one) for one in kept)]
    quoted = ((key, value.replace("\\", "\\\\").replace('"', '\\"')) for key, value in rows)
    return os.fsencode("".join(f'{key}: "{value}"\n' for key, value in quoted))


def pointer_target(text: bytes) -> str | None:
    """The save that a pointer names. None if any line is torn, as TensorFlow then rejects it all."""
    match = _POINTER_TARGET.search(text)
    if not match or not all(map(_POINTER_LINE.fullmatch, text.splitlines())):
        return None
    return os.fsdecode(match[1].decode("unicode_escape").encode("latin-1"))
