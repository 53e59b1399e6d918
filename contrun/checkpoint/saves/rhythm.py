"""When a job that saves too often for its files to settle is between two saves. Pure.

Its changes fall into rounds, with a rest after each. It is between saves when it rests after a round that
replaced an earlier save, and that did all that its other rounds do. Without such a pattern it never is.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from statistics import median_high
from typing import NamedTuple

from contrun.base.tree import Entry, Listing
from contrun.code import file_names

SHORTEST_REST = 0.02  # two ticks of the clock that stamps files, so that no later write can go unnoticed

_series = lru_cache(maxsize=4096)(file_names.series)


class _Change(NamedTuple):
    before: Entry | None
    after: Entry | None
    appended: bool


class _Step(NamedTuple):
    """Changes that were made between two times."""

    earliest: float
    latest: float
    changes: Mapping[str, _Change]


def leads(path: str) -> bool:
    """Whether a file is part of the regular saves, by its name."""
    return file_names.is_state(path) and not file_names.is_best(path)


class Rhythm:
    def __init__(self, settle: float, listing: Listing, now: float) -> None:
        """Listings are without logs."""
        self._settle, self._listing, self._began, self._now = settle, listing, now, now
        self._steps: list[_Step] = []
        self._writes = Counter[str]()  # by series, as are the next four
        self._sizes: dict[str, int] = {}
        self._leading, self._temporary, self._replaced = set[str](), set[str](), set[str]()

    def look(self, listing: Listing, appended: Collection[str], began: float, ended: float) -> None:
        """`listing` was made between the two times. Files in `appended` have only grown at their end."""
        changes = {}
        for path in listing.keys() | self._listing.keys():
            before, after = self._listing.get(path), listing.get(path)
            if before == after or (before and after and before.kind == after.kind == "folder"):
                continue
            changes[path], series = _Change(before, after, path in appended), _series(path)
            self._writes[series] += after is not None and path not in appended
            self._sizes[series] = max(self._sizes.get(series, 0), after.size if after else 0)
            if any(map(file_names.is_temporary, path.split("/")[-2:])):
                self._temporary.add(series)
            elif leads(path):
                self._leading.add(series)
            elif before and not file_names.is_best(path):
                self._replaced.add(series)
        if changes:
            self._steps.append(_Step(self._now, ended, changes))
        self._listing, self._now = listing, began

    @property
    def still(self) -> float:
        """For how long the saves have not changed."""
        parts = self._parts()
        moved = (one.latest for one in reversed(self._steps) if parts.intersection(map(_series, one.changes)))
        return self._now - next(moved, self._began)

    def is_draft(self, path: str) -> bool:
        return _series(path) in self._temporary

    def between_saves(self) -> set[str]:
        """The files of the saves, if the last listing shows them whole."""
        if self._now - self._began < self._settle:  # it may yet rest for longer than it has so far
            return set()
        parts = self._parts()
        if not self._is_one_renamed_file(parts):
            parts |= self._temporary  # which may be no drafts at all, as with `weights.part0`
            if not self._rests_after_a_save(self._steps_of(parts)):
                return set()
        whole = {path for path in self._listing if _series(path) in parts}
        # Where times are whole seconds, a file can be overwritten during its copy and look the same.
        return whole if any(self._listing[path].changed % 10**9 for path in whole) else set()

    def _parts(self) -> set[str]:
        """The series that make up a save. `step.txt` is written as often as the model, and a status isn't."""
        others = self._replaced
        leading = self._leading or set(sorted(others, key=self._sizes.__getitem__)[-1:])
        pace = [self._writes[series] for series in leading]
        return leading | {one for one in others if any(n / 2 <= self._writes[one] <= 2 * n for n in pace)}

    def _steps_of(self, parts: Collection[str]) -> list[_Step]:
        return [
            step._replace(changes=changes)
            for step in self._steps
            if (changes := {path: one for path, one in step.changes.items() if _series(path) in parts})
        ]

    def _is_one_renamed_file(self, parts: Collection[str]) -> bool:
        """Such a save is whole at any moment."""
        changes = [item for step in self._steps_of(parts) for item in step.changes.items()]
        if len(dict(changes)) != 1 or any(one.appended for _, one in changes):
            return False
        arrived = [new.inode for _, (old, new, _) in changes if old and new and old.inode != new.inode]
        drafts = [one.before for step in self._steps_of(self._temporary) for one in step.changes.values()]
        moved = any(one and one.inode in arrived for one in drafts)
        return len(arrived) >= 3 and sum(map(self.is_draft, self._listing)) <= moved

    def _rests_after_a_save(self, steps: Sequence[_Step]) -> bool:
        ends = [*(step.earliest for step in steps[1:]), self._now]
        pauses = [end - step.latest for step, end in zip(steps, ends, strict=False)]
        # The longest pause may be a stall. One of a third of the next is too long to pass for part of a save.
        rest = max(sorted([0, 0, *pauses[:-1]])[-2] / 3, SHORTEST_REST)
        rounds: list[list[_Step]] = [[]]
        for step, pause in zip(steps, pauses, strict=True):
            rounds[-1].append(step)
            if pause >= rest:
                rounds.append([])
        if rounds.pop() or len(rounds) < 3:
            return False
        if any(step.latest - step.earliest > rest for step in rounds[-1]):  # a rest may have passed unseen
            return False
        recent = [one for one in rounds[1:-2] if self._now - one[-1].latest < self._settle]
        last = [_sum(one) for one in rounds[-3:]]
        return _replaces(last) and _does_as_much(last[2], [last[1], *map(_sum, recent)])


def _sum(steps: Sequence[_Step]) -> dict[str, _Change]:
    total: dict[str, _Change] = {}
    for step in steps:
        for path, one in step.changes.items():
            first = total.get(path, one)
            total[path] = _Change(first.before, one.after, first.appended and one.appended)
    return {path: one for path, one in total.items() if one.before or one.after}


def _replaces(rounds: Sequence[Mapping[str, _Change]]) -> bool:
    """Whether the last round is a save of its own, and not one more piece of a long one."""
    steps = [
        {
            file_names.save_of(path, new.kind == "folder")
            for path, (old, new, _) in one.items()
            if new and not old
        }
        for one in rounds
    ]
    if any(count > 1 for count in Counter(save for one in steps for save in one if save.numbered).values()):
        return False
    gone = {_series(path) for path, one in rounds[-1].items() if not one.after}
    return all(
        not appended
        if old
        else _series(path) in gone or file_names.save_of(path, new.kind == "folder").numbered
        for path, (old, new, appended) in rounds[-1].items()
        if new
    )


def _does_as_much(last: Mapping[str, _Change], earlier: Sequence[Mapping[str, _Change]]) -> bool:
    """Whether a round wrote and removed as many files of each kind as is usual, and about as many bytes."""

    def work(changes: Mapping[str, _Change]) -> dict[tuple[str, bool], list[int]]:
        sizes = defaultdict(list)
        for path, (old, new, _) in changes.items():
            sizes[path if old and new else _series(path), bool(new)].append(new.size if new else 0)
        return sizes

    done, usual = work(last), defaultdict(list)
    for one in earlier:
        for kind, sizes in work(one).items():
            usual[kind].append(sizes)
    return bool(last) and all(
        len(done[kind]) >= median_high(map(len, seen))
        and sum(done[kind]) >= 0.9 * median_high(map(sum, seen))
        for kind, seen in usual.items()
    )
