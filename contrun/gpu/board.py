"""The folder where all users of a machine post their leases, turns and quarantines.

Each notice is one small file under a random name, so nobody can take a name first, and only its author
ever writes it. Anything else in the folder may be hostile, and is read as such or not at all.
"""

import dataclasses
import json
import os
import time
import typing
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from contrun.base.machine import boot_id, host_name
from contrun.base.records import from_data, to_data
from contrun.base.text import printable
from contrun.store.durable import read_untrusted, sync_folder

T = TypeVar("T")

_PREFIX = "contrun-gpu."
_MAX_BYTES = 64 << 10
_MAX_FOR_EACH_USER = 1000


def default_folder() -> Path:
    # /var/tmp itself, as whoever made a folder in it could remove the others' files or lock them out.
    # /dev/shm is emptied of a user's files at logout, and /run/lock is often for root only.
    return Path(os.environ.get("CONTRUN_LOCK_DIR") or "/var/tmp").absolute()


@dataclasses.dataclass(frozen=True)
class Notice(Generic[T]):
    name: str
    uid: int  # the file's owner, which can't be forged
    this_boot: bool
    posted: float  # time.monotonic(), which means something only in `this_boot`
    body: T

    @property
    def mine(self) -> bool:
        return self.uid == os.geteuid()


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self._boot = boot_id()

    def post(self, body: Any, replace: str | None = None, sync: bool = False) -> str:
        """Publish a dataclass, in place of one of our own notices if given, and return the notice's name."""
        self._make_folder()
        name = replace or f"{_PREFIX}{type(body).__name__.lower()}.{os.urandom(8).hex()}"
        data = {"host": host_name(), "boot": self._boot, "posted": time.monotonic(), "body": to_data(body)}
        temporary = self.folder / f"{_PREFIX}partial.{os.urandom(8).hex()}"
        try:
            with open(temporary, "x") as file:
                os.fchmod(file.fileno(), 0o644)  # whatever the umask, as the others must read it
                json.dump(data, file)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, self.folder / name)
        except BaseException:
            self.remove(temporary.name)
            raise
        if sync:
            sync_folder(self.folder)
        return name

    def remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self.folder / name)

    def read(self, kind: type[T]) -> list[Notice[T]]:
        """This host's well-formed notices of one kind."""
        prefix = f"{_PREFIX}{kind.__name__.lower()}."
        # Twice, as one listing may miss a file that is being replaced.
        names = {name for _ in range(2) for name in self._names() if name.startswith(prefix)}
        notices, counts = [], Counter[int]()
        for name in sorted(names):
            with suppress(OSError):
                uid = os.lstat(self.folder / name).st_uid
                counts[uid] += 1
                if counts[uid] <= _MAX_FOR_EACH_USER and (notice := self.get(kind, name)):
                    notices.append(notice)
        return notices

    def get(self, kind: type[T], name: str) -> Notice[T] | None:
        with suppress(OSError, ValueError, TypeError, LookupError, RuntimeError):
            uid = os.lstat(self.folder / name).st_uid
            data = json.loads(read_untrusted(self.folder / name, _MAX_BYTES) or b"")
            this_boot = data["boot"] == self._boot
            if this_boot or data["host"] == host_name():
                body = from_data(kind, _checked(kind, data["body"]))
                return Notice(name, uid, this_boot, _checked(float, data["posted"]), body)
        return None

    def tidy(self) -> None:
        """Remove the half-written files of our own processes that were killed long ago."""
        for name in self._names():
            with suppress(OSError):
                if name.startswith(f"{_PREFIX}partial."):
                    status = os.lstat(self.folder / name)
                    if status.st_uid == os.geteuid() and status.st_mtime < time.time() - 3600:
                        self.remove(name)

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _make_folder(self) -> None:
        if not self.folder.is_dir():
            with suppress(FileExistsError):
                self.folder.mkdir(parents=True)
                self.folder.chmod(0o1777)


_hints: Callable[[Any], dict[str, Any]] = cache(typing.get_type_hints)


def _checked(hint: Any, value: Any) -> Any:
    """JSON data that fits a type, with its text made printable. Raises ValueError if it doesn't fit."""
    arguments = typing.get_args(hint)
    if type(None) in arguments:
        return None if value is None else _checked(arguments[0], value)
    if dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return {key: _checked(one, value[key]) for key, one in _hints(hint).items() if key in value}
    if hasattr(hint, "_fields") and isinstance(value, list):
        return [_checked(one, item) for one, item in zip(_hints(hint).values(), value, strict=True)]
    if arguments and isinstance(value, list) and len(value) <= 256:
        return [_checked(arguments[0], item) for item in value]
    if hint is str and isinstance(value, str):
        return printable(value[:500])
    if hint is bool and isinstance(value, bool):
        return value
    if hint in (int, float) and type(value) in (int, hint) and 0 <= value < 1 << 63:
        return value
    raise ValueError(f"not a {hint}")
