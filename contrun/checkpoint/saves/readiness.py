"""Which of a job's files can be taken now. Pure: listings and times are passed in."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from contrun.base.tree import Entry, Listing
from contrun.code import file_names
from contrun.code.file_names import Save

PASSING = OPEN, CHANGING = "is open for writing", "keeps changing"
FOLLOWING = _IN_SAVE, _TO_SAVE = "belongs to a save that is not whole", "points to a save that is not whole"
_LARGEST_BYSTANDER = 16 << 20


def settling_time(every: float) -> float:
    return min(every / 2, 10)


@dataclass(frozen=True)
class Unrest:
    busy: Mapping[str, str] = field(default_factory=dict)  # by path: "is open for writing" and the like
    restless: frozenset[str] = frozenset()  # those whose series has been busy for a whole wait

    def without(self, whole: Collection[str]) -> "Unrest":
        """At a moment when these files are whole unless open, and waiting for the others is no use."""
        busy = {path: why for path, why in self.busy.items() if why == OPEN or path not in whole}
        return Unrest(busy, frozenset(busy))


class Settling:
    """Remembers, from one look to the next, how long each file has been still and each series busy."""

    def __init__(self, seconds: float, trust_clock: bool = True) -> None:
        self.seconds = seconds
        self.wait = 3 * seconds  # for a quiet moment, before making do with what is whole
        self._trust_clock = trust_clock  # not a file server's
        self._still_since: dict[str, tuple[Entry, float]] = {}
        self._busy_since: dict[str, float] = {}

    def look(self, listing: Listing, writing: Collection[str], now: float, wall: float) -> Unrest:
        """`listing` is without logs. `now` is the monotonic time, and `wall` that since the epoch."""
        busy, still = {}, {}
        for path, entry in listing.items():
            if entry.kind == "folder":
                continue
            if path in writing:
                busy[path] = OPEN
            elif not self._trust_clock or wall - entry.changed / 1e9 < self.seconds:
                before = self._still_since.get(path)
                still[path] = before if before and before[0] == entry else (entry, now)
                if now - still[path][1] < self.seconds:
                    busy[path] = CHANGING
        self._still_since = still
        self._busy_since = {one: self._busy_since.get(one, now) for one in map(file_names.series, busy)}
        return Unrest(
            busy,
            frozenset(path for path in busy if now - self._busy_since[file_names.series(path)] >= self.wait),
        )


@dataclass(frozen=True)
class Selection:
    take: Listing
    left_out: Mapping[str, str]
    bystanders: frozenset[str]
    held: frozenset[Save]  # saves that are being overwritten or are damaged, whose older copy is still good


def select(listing: Listing, unrest: Unrest, faults: Mapping[str, str]) -> Selection:
    """Leave out each save that has a busy or damaged file, all of it."""
    bystanders = frozenset(path for path in unrest.busy if _stands_by(path, listing[path], unrest))
    troubles = {path: why for path, why in {**faults, **unrest.busy}.items() if path not in bystanders}
    if not troubles and not bystanders:
        return Selection(listing, {}, bystanders, frozenset())
    saves = {file_names.save_of(path, listing[path].kind == "folder") for path in troubles}
    # A step's files may be spread over folders, as in models/5.pt and optimizers/5.pt.
    steps = {file_names.save_of(path).tag for path in unrest.busy if file_names.save_of(path).numbered}
    held = {
        file_names.save_of(path) for path in troubles if path in unrest.busy or file_names.is_state(path)
    }  # a stray broken archive holds nothing else up
    left_out = dict(troubles)
    for path, entry in listing.items():
        save = file_names.save_of(path, entry.kind == "folder")
        if save.numbered and (save in saves or save.tag in steps):
            if save.whole_folder or (entry.kind != "folder" and not file_names.is_log(path)):
                left_out.setdefault(path, _IN_SAVE)
        elif save in held and entry.kind != "folder" and file_names.is_state(path):
            left_out.setdefault(path, _IN_SAVE)
    for path, entry in listing.items():
        if entry.kind == "link" and _link_target(path, entry) in left_out:
            left_out.setdefault(path, _TO_SAVE)
    take = {path: entry for path, entry in listing.items() if path not in left_out and path not in bystanders}
    return Selection(take, left_out, bystanders, frozenset(save for save in held if not save.numbered))


def _stands_by(path: str, entry: Entry, unrest: Unrest) -> bool:
    """A status file, a lock or a stream of samples: always busy, and no part of a save."""
    if file_names.is_pointer(path):
        return True  # a restore writes it afresh
    plain = not file_names.is_state(path) and not file_names.is_temporary(path) and entry.kind == "file"
    return path in unrest.restless and plain and entry.size <= _LARGEST_BYSTANDER


def _link_target(path: str, entry: Entry) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.target))
