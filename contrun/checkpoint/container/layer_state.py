"""A container's own files at one look, and whether what was read of them afterwards is still that. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from contrun.checkpoint.container import layer
from contrun.checkpoint.saves.readiness import OPEN
from contrun.code import file_names


@dataclass(frozen=True)
class LayerState:
    found: layer.Layer
    times: Mapping[str, float] = field(default_factory=dict)  # when each file of its saves was written
    unsettled: bool = False
    busy: Mapping[str, str] = field(default_factory=dict)  # as in `Unrest`, without the bystanders
    bystanders: frozenset[str] = frozenset()  # the series of those, such as a status file beside the saves

    @property
    def marks(self) -> Mapping[str, str]:
        return self.found.marks

    def differs_from(self, earlier: Mapping[str, str]) -> bool:
        return layer.UNKNOWN in self.marks.values() or not self.marks.items() <= earlier.items()

    @property
    def at_work(self) -> bool:
        """Whether a file is likely to change in the time that a commit takes."""
        fresh = self.found.at - 60
        logs = (one for path, one in (self.found.listing or {}).items() if file_names.is_log(path))
        return bool(self.busy or self.bystanders) or any(one.changed / 1e9 > fresh for one in logs)

    @property
    def unverifiable(self) -> set[str]:
        """Files that could change unseen: through a mapping, or within the second that `stat` tells."""
        listing, coarse = self.found.listing or {}, self.found.tree is None
        return {path for path, why in self.busy.items() if listing[path].size and (why == OPEN or coarse)}

    def disturbed(self, later: layer.Layer, copied: Collection[str] | None) -> set[str]:
        """The files that spoil what was read between this look and a `later` one.

        `copied` are the paths that a replica got. Without it the engine read whatever it came across.
        Logs and bystanders are taken as they stand.
        """
        if later.listing is None:
            return {"/"}
        before, after = (
            {path: one for path, one in (listing or {}).items() if one.kind != "folder"}
            for listing in (self.found.listing, later.listing)
        )
        found = {path for path in before if before[path] != after.get(path)}
        found |= set(self.found.deleted) ^ set(later.deleted)
        added = after.keys() - before.keys()
        if copied is not None:
            # A replica may lack what came after the look, but not what came while the engine was listing.
            margin = 0 if later.tree else 1
            added = {path for path in added if after[path].changed / 1e9 - margin <= self.found.at}
            found |= {path for path, one in before.items() if one.size and path not in copied}
        return {
            path
            for path in found | added
            if not file_names.is_log(path) and file_names.series(path) not in self.bystanders
        }
