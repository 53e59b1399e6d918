"""What git knows about a folder. It only reads, and a missing or refusing git counts as no repository."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from contrun.base.deadline import within

_DEADLINE = 60
MAX_PATCH = 64 << 10
MAX_NAMES = 200


@dataclass(frozen=True)
class Listing:
    """The tracked files, and the untracked ones that git doesn't ignore, relative to the folder."""

    paths: frozenset[str]  # with every folder on the way to one
    untracked: frozenset[str]


@dataclass(frozen=True)
class Revision:
    commit: str | None = None
    changes: tuple[str, ...] = ()
    patch: str = ""
    truncated: bool = False


def repository_root(folder: str) -> str | None:
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def list_files(folder: str, unwanted: Iterable[str] = ()) -> Listing | None:
    """None outside a repository, or in a folder that it ignores whole. git won't search `unwanted` paths."""
    root = repository_root(folder)
    if root is None:
        return None
    patterns = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", os.path.relpath(path, root)) for path in unwanted)
    excludes = [f"--exclude={pattern}" for pattern in patterns][:MAX_NAMES]
    output = _git(folder, ["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard", *excludes])
    paths, untracked = set(), set()
    for line in _names(output):
        path = os.path.normpath(line[2:])
        if line.startswith("?"):
            untracked.add(path)
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return Listing(frozenset(paths), frozenset(untracked)) if paths - {"."} else None


def revision(folder: str, untracked: Sequence[str], belongs: Callable[[str], bool]) -> Revision:
    """The commit, and how the files that `belong` differ from it. The patch covers tracked files."""
    root = repository_root(folder)
    commit = _git(folder, ["rev-parse", "--verify", "--quiet", "HEAD"]).decode().strip() if root else ""
    if root is None or not commit:
        return Revision()
    status = _git(folder, ["status", "--porcelain", "-z", "--untracked-files=no", "--", "."])
    changed: list[str] = []
    lines = iter(_names(status))
    for line in lines:
        # A rename is followed by its old name.
        names = [line[3:], next(lines, "")] if set(line[:2]) & set("RC") else [line[3:]]
        changed += filter(belongs, (os.path.relpath(os.path.join(root, name), folder) for name in names))
    patch = b""
    if changed:
        options = ["--patch", "--relative", "--no-ext-diff", "--no-textconv", "--no-color"]
        patch = _git(folder, ["diff-index", *options, commit, "--", *changed[:MAX_NAMES]], MAX_PATCH + 1)
    changes = sorted({*changed, *untracked})
    truncated = len(patch) > MAX_PATCH or len(changes) > MAX_NAMES
    return Revision(commit, tuple(changes[:MAX_NAMES]), patch[:MAX_PATCH].decode(errors="replace"), truncated)


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _git(folder: str, arguments: list[str], limit: int = -1) -> bytes:
    """Up to `limit` bytes of git's output; none if it fails."""
    # Under a git hook these name another repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
    try:
        process = subprocess.Popen(
            ["git", "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError:
        return b""

    def read() -> bytes:
        assert process.stdout is not None
        with process:
            output: bytes = process.stdout.read(limit)
        return output if process.returncode == 0 or len(output) == limit else b""

    try:
        return within(_DEADLINE, f"`git {arguments[0]}` in {folder}", read)
    finally:
        process.kill()
