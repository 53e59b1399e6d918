"""Decides which of a project's files a run gets."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from contrun.base.deadline import within
from contrun.base.tree import is_under
from contrun.code import git, refusals
from contrun.code.ignore import Ignores
from contrun.errors import ContrunError
from contrun.spec.model import WORK, Code, Volume

MAX_BYTES = 1 << 30
MAX_FILES = 50_000
IGNORE_FILE = ".contrunignore"

_DEADLINE = 300
CACHES = {".git", ".hg", ".svn", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


@dataclass(frozen=True)
class Selection:
    """Paths are relative to `root`, and a folder comes before what it holds."""

    root: Path
    folders: tuple[str, ...]
    files: tuple[str, ...]
    links: tuple[tuple[str, str], ...]  # each with the target that it gets in the copy
    size: int
    skipped: tuple[str, ...]  # the folders left out, and files that no ignore rule accounts for
    untracked: tuple[str, ...] | None  # None where git has no say


def select(code: Code, exclude: Sequence[Path] = (), volumes: Sequence[Volume] = ()) -> Selection:
    """What to freeze. Leaves out `exclude`, and whatever the run's `volumes` supply or hide.

    Raises ContrunError, with the line of a spec that avoids it, if the tree can't or shouldn't be copied.
    """
    return within(_DEADLINE, f"listing {code.path}", lambda: _Walk(code, exclude, volumes).selection())


@dataclass(frozen=True)
class _Scope:
    """The rules in force in one folder."""

    own: Ignores
    gitignore: Ignores  # used where there is no listing
    listing: git.Listing | None = None
    listed_from: str = ""
    wanted: bool = False  # a `!` rule of .contrunignore overrules git here

    def git_ignores(self, path: str, is_folder: bool) -> bool:
        if self.wanted:
            return False
        if self.listing:
            return path[len(self.listed_from) :] not in self.listing.paths
        return bool(self.gitignore.verdict(path, is_folder))


class _Walk:
    def __init__(self, code: Code, exclude: Sequence[Path], volumes: Sequence[Volume]) -> None:
        self.code, self.root = code, os.path.realpath(code.path)
        self.mounted = [volume.target for volume in volumes if not is_under(volume.target, WORK)]
        sources = [*map(os.fspath, exclude), *(one.source for one in volumes if not one.named)]
        self.covered = {self.root + one.target[len(WORK) :] for one in volumes if is_under(one.target, WORK)}
        self.excluded = {
            *(os.path.realpath(path) for path in sources),
            *(os.path.join(os.path.realpath(Path(path).parent), Path(path).name) for path in sources),
            *self.covered,
        }
        self.folders: list[str] = []
        self.sizes: dict[str, int] = {}
        self.links: dict[str, str] = {}
        self.outward: dict[str, str] = {}
        self.skipped: list[str] = []
        self.listing: git.Listing | None = None

    def selection(self) -> Selection:
        pending = [("", _Scope(Ignores(), Ignores()))]
        try:
            while pending and self.count() <= MAX_FILES:
                pending += reversed(self.visit(*pending.pop()))
        except OSError as error:
            fix = f"make it readable, or name it in {os.path.join(self.code.path, IGNORE_FILE)}"
            raise ContrunError(f"can't read {error.filename}: {error.strerror}", fix) from None
        size = sum(self.sizes.values())
        if self.count() > MAX_FILES:
            weights = dict.fromkeys([*self.folders, *self.sizes, *self.links, *self.outward], 1)
            raise refusals.too_big(self.code, f"over {MAX_FILES:,} files", weights, MAX_FILES // 2)
        if size > MAX_BYTES:
            raise refusals.too_heavy(self.code, self.sizes, MAX_BYTES)
        if self.outward:
            raise refusals.leads_out(self.root, self.outward)
        kept = {*self.folders, *self.sizes, *self.links}
        return Selection(
            root=Path(self.root),
            folders=tuple(self.folders),
            files=tuple(self.sizes),
            links=tuple(self.links.items()),
            size=size,
            skipped=tuple(sorted(self.skipped)),
            untracked=tuple(sorted(self.listing.untracked & kept)) if self.listing else None,
        )

    def count(self) -> int:
        return len(self.folders) + len(self.sizes) + len(self.links) + len(self.outward)

    def visit(self, base: str, scope: _Scope) -> list[tuple[str, _Scope]]:
        """Take in one folder, whose path `base` ends in a slash. Returns the folders to go on with."""
        with os.scandir(os.path.join(self.root, base)) as found:
            entries = {entry.name: entry for entry in found}
        scope = self.scope(base, scope, entries)
        inner = []
        for name, entry in sorted(entries.items()):
            path, is_folder = base + name, entry.is_dir(follow_symlinks=False)
            # Unlike in git, `data/` also covers a symlink to a folder.
            verdict = scope.own.verdict(path, is_folder or (entry.is_symlink() and os.path.isdir(entry)))
            if entry.path in self.excluded or (
                self.unwanted(entry, path, scope) if verdict is None else verdict
            ):
                self.skip(entry, path, keep_if_empty=is_folder and verdict is None)
            elif is_folder:
                self.folders.append(path)
                inner.append((path + "/", replace(scope, wanted=True) if verdict is False else scope))
            elif entry.is_symlink():
                self.link(path, os.readlink(entry.path))
            elif entry.is_file():  # not a socket, FIFO or device
                self.sizes[path] = entry.stat().st_size
        return inner

    def scope(self, base: str, scope: _Scope, entries: dict[str, os.DirEntry[str]]) -> _Scope:
        folder = os.path.join(self.root, base).rstrip("/") or "/"
        if IGNORE_FILE in entries:
            scope = replace(scope, own=scope.own.plus(entries[IGNORE_FILE].path, base))
        if not base or ".git" in entries:
            unwanted = [path for path in self.excluded if path.startswith(folder + "/")]
            unwanted += [
                e.path for n, e in entries.items() if os.path.isdir(e) and scope.own.verdict(base + n, True)
            ]
            listing = git.list_files(folder, unwanted)
            scope = replace(scope, listing=listing, listed_from=base, gitignore=Ignores())
            self.listing = self.listing if base else listing
        if scope.listing is None and ".gitignore" in entries:
            scope = replace(scope, gitignore=scope.gitignore.plus(entries[".gitignore"].path, base))
        return scope

    def unwanted(self, entry: os.DirEntry[str], path: str, scope: _Scope) -> bool:
        is_folder = entry.is_dir(follow_symlinks=False)
        return entry.name in CACHES or scope.git_ignores(path, is_folder) or (is_folder and is_venv(entry))

    def skip(self, entry: os.DirEntry[str], path: str, keep_if_empty: bool) -> None:
        if entry.name in CACHES or entry.path in self.covered:
            return
        if entry.path in self.excluded:
            self.skipped.append(path)
        elif keep_if_empty and _is_empty(entry.path):
            self.folders.append(path)  # git lists no empty folder, but the job may expect to write there
        elif os.path.isdir(entry.path):
            self.skipped.append(path)

    def link(self, path: str, target: str) -> None:
        folder = posixpath.dirname(path)
        stays = not is_under(posixpath.normpath(posixpath.join(folder, target)), "..")
        if stays and not target.startswith("/") and posixpath.normpath(target) == target.rstrip("/"):
            self.links[path] = target
            return
        real = os.path.realpath(os.path.join(self.root, path))
        seen = posixpath.normpath(posixpath.join(WORK, folder, target))
        if is_under(real, self.root):
            # As written, it would lead from the copy back into the live project.
            self.links[path] = os.path.relpath(real, os.path.join(self.root, folder))
        elif any(is_under(seen, one) for one in self.mounted):
            self.links[path] = seen
        elif target.startswith("/") and not os.path.exists(real):
            self.links[path] = target  # nothing on this machine, so it is meant for the container
        else:
            self.outward[path] = target


def is_venv(folder: os.PathLike[str]) -> bool:
    """A virtual or conda environment, which works only in the place where it was made."""
    return any(os.path.exists(os.path.join(folder, one)) for one in ("pyvenv.cfg", "conda-meta"))


def _is_empty(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError:
        return False
