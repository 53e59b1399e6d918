"""Lists garbage as plain data, and deletes by that data."""

from collections.abc import Callable

from contrun.api.results import Garbage, GarbageKind
from contrun.checkpoint.storage import garbage, only_copies
from contrun.errors import ContrunError
from contrun.store.home import Home


class Collector:
    """It remembers what it listed, since sizes take long to add up."""

    def __init__(self, home: Home, warn: Callable[[str], None]) -> None:
        self._home, self._warn = home, warn
        self._listed: dict[tuple[GarbageKind, int | None], list[garbage.Garbage]] = {}

    def find(self, kind: GarbageKind, keep: int | None = None) -> list[Garbage]:
        if kind == "container_files":
            found = list(only_copies.in_containers(self._home, self._warn))
        elif kind == "backups":
            found = list(only_copies.in_backups(self._home))
        else:
            found = garbage.find(self._home, keep, self._warn)
        self._listed[kind, keep] = found
        return [Garbage(one.what, one.size, kind, keep) for one in found]

    def delete(self, chosen: Garbage) -> None:
        if (chosen.kind, chosen.keep) not in self._listed:
            self.find(chosen.kind, chosen.keep)
        listed = self._listed[chosen.kind, chosen.keep]
        found = next((one for one in listed if one.what == chosen.what), None)
        if found is None:
            raise ContrunError("it is no longer as it was listed")
        found.delete()
        listed.remove(found)
