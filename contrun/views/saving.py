"""Writes a view to the file that a user named."""

import sys
from pathlib import Path

from contrun.errors import ContrunError, UsageError
from contrun.store.durable import write_bytes


def check_target(path: Path) -> None:
    """Refuse a hopeless path before the slow work, not after it."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "give -o the name of a file")
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}", "make it, or give -o another path")


def save(path: Path, text: str) -> None:
    """`-` is stdout. An older file stays as it is unless the new one is whole."""
    data = text.encode(errors="replace")
    if str(path) == "-":
        sys.stdout.buffer.write(data)
        return
    try:
        if path.exists() and not path.is_file():  # such as /dev/null, which must not be replaced
            path.write_bytes(data)
        else:
            write_bytes(path.resolve(), data, 0o666, sync=False)
    except OSError as error:
        raise ContrunError(f"can't write {path}: {error.strerror}", "give -o another path") from error
