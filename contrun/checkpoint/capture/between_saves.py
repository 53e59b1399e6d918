"""Follows the files of a job that saves often, and holds on to them at a moment between two saves."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Entry, Listing, Tree
from contrun.checkpoint.saves.rhythm import SHORTEST_REST, Rhythm
from contrun.code import file_names

_MOST_HELD = 256
_TAIL = 64


@dataclass(frozen=True)
class Moment(Tree):
    """A tree as it was listed. Its saves can be read even after the job has renamed or deleted them."""

    listing: Listing = field(default_factory=dict)
    whole: frozenset[str] = frozenset()
    held: Mapping[str, BinaryIO] = field(default_factory=dict)

    def open(self, path: str) -> BinaryIO:
        if path not in self.held:
            return super().open(path)
        os.lseek(self.held[path].fileno(), 0, os.SEEK_SET)
        return os.fdopen(os.dup(self.held[path].fileno()), "rb")


class NoRest(Exception):
    """The job's saves went on changing, and no moment between them would do."""


def moments(tree: Tree, settle: float, keepalive: Keepalive) -> Generator[Moment, None, None]:
    """Each is valid until the next is asked for. They end once the saves have settled after all."""
    listing, began = _without_logs(tree.scan()), time.monotonic()
    rhythm, tails = Rhythm(settle, listing, began), dict[str, bytes]()
    costs = deque[float](maxlen=5)
    while (still := rhythm.still) < settle:
        # Looking takes a sixth of the time at most, however large the folder.
        time.sleep(max(SHORTEST_REST / 4, still / 20, 5 * min(costs, default=0)))
        keepalive.beat()
        if (now := time.monotonic()) > began + 4 * settle:
            raise NoRest
        everything, ended = tree.scan(), time.monotonic()
        before, listing = listing, _without_logs(everything)
        rhythm.look(listing, _appended(tree, before, listing, tails), now, ended)
        whole = rhythm.between_saves()
        costs.append(time.monotonic() - now)
        if whole:
            kept = {
                path: entry
                for path, entry in everything.items()
                if path in whole or not rhythm.is_draft(path)
            }
            with holding(tree, kept, whole) as moment:
                if moment:
                    yield moment


def _without_logs(listing: Listing) -> Listing:
    return {path: entry for path, entry in listing.items() if not file_names.is_log(path)}


def _appended(tree: Tree, before: Listing, after: Listing, tails: dict[str, bytes]) -> set[str]:
    """The files that have grown and still hold their last bytes, which `tails` remembers."""
    found = set()
    for path, new in after.items():
        if new.kind != "file" or (old := before.get(path)) == new:
            continue
        with suppress(FileNotFoundError, NotADirectoryError), tree.open(path) as file:
            grown = old and old.inode == new.inode and old.size < new.size
            if old and grown and tails.get(path) in (None, _tail(file, old)):
                found.add(path)
            tails[path] = _tail(file, new)
    return found


def _tail(file: BinaryIO, entry: Entry) -> bytes:
    return os.pread(file.fileno(), min(entry.size, _TAIL), max(entry.size - _TAIL, 0))


@contextmanager
def holding(tree: Tree, listing: Listing, whole: set[str]) -> Iterator[Moment | None]:
    """None if a file is no longer the one that was listed."""
    files = sorted((path for path in whole if listing[path].kind == "file"), key=lambda p: listing[p].changed)
    with ExitStack() as stack:
        moment = None
        with suppress(FileNotFoundError, NotADirectoryError):
            held = {path: stack.enter_context(tree.open(path)) for path in files[-_MOST_HELD:]}
            if all(Entry.of(os.fstat(file.fileno())) == listing[path] for path, file in held.items()):
                moment = Moment(
                    tree.mounts, tree.roots, tree.excluded, tree.own, listing, frozenset(whole), held
                )
        yield moment
