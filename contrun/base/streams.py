"""Reading streams that are too large to hold."""

import io
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any

BLOCK = 1 << 20


class Chunks(io.RawIOBase):
    """A file that reads from an iterator of blocks, as the Docker client hands them out."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._rest = iter(blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._blocks), b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def first_found(file: IO[bytes], values: Collection[bytes]) -> bytes | None:
    """One of `values` that the file holds, also across the border of two blocks."""
    overlap, window = max(map(len, values), default=0), b""
    while values and (block := file.read(BLOCK)):
        window = window[-overlap:] + block
        for value in values:
            if value in window:
                return value
    return None


def blocks_of(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Exactly that range, even of a file that is still growing."""
    file.seek(start)
    while start < end:
        block = file.read(min(BLOCK, end - start))
        if not block:
            raise OSError(f"{file.name} shrank while it was read")
        start += len(block)
        yield block
