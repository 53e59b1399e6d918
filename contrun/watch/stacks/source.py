"""The job's source code: which frames are the user's own, and what their lines say."""

import os
import posixpath
import re
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import PurePosixPath

from contrun.base.tree import Tree
from contrun.runtime.folders import mounts, workdir
from contrun.store.run import Run
from contrun.watch.kernel import procfs

_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python[\d.]+t?/|\.egg/|^<(?!stdin>|ipython)")
_ENTRY_SCRIPT = re.compile(r"/bin/[^/.]+$")
_MOST_ENTRIES = 2000
_LARGEST_FILE = 1 << 20

_BOOTSTRAP = re.compile(r"from multiprocessing\.\w+ import \w*main")


class Sources:
    """Reads source files as one process sees them. It may block on a stalled mount."""

    def __init__(self, run: Run, pid: int) -> None:
        self._on_host = not run.spec.capabilities.isolates
        self._installed: dict[str, set[str]] = {}
        self._folder = procfs.link(f"/proc/{pid}/cwd") or workdir(run.spec)
        binds = {one.target: one.source for one in mounts(run) if not one.named}
        self._tree = Tree({"/": "/"} if self._on_host else {"/": f"/proc/{pid}/root", **binds}, ())
        self._files: dict[str, list[str]] = {}
        # Python has no file for a program given with -c.
        flags = list(takewhile(lambda word: word.startswith("-"), (arguments := procfs.arguments(pid))[1:-1]))
        program = arguments[len(flags) + 1] if flags and flags[-1].endswith("c") else ""
        self._files["<string>"] = [] if _BOOTSTRAP.search(program) else program.splitlines()

    def is_own(self, file: str) -> bool:
        if file == "<string>":  # also the name of code that a library makes up
            return bool(self._files[file])
        if _LIBRARY.search(file) or _ENTRY_SCRIPT.search(file):
            return False
        # `pip install --target` puts packages anywhere, and leaves NAME-VERSION.dist-info beside each.
        packages = PurePosixPath(self._locate(file)).parents
        return not any(one.name.lower() in self._installed_beside(str(one)) for one in packages if one.name)

    def _installed_beside(self, package: str) -> set[str]:
        folder = posixpath.dirname(package)
        if folder not in self._installed:
            self._installed[folder] = set()
            with suppress(OSError, ValueError), self._tree.parent(package) as (descriptor, _):
                with os.scandir(descriptor) as entries:
                    names = [entry.name.lower() for entry in islice(entries, _MOST_ENTRIES)]
                self._installed[folder] = {
                    one.split(mark)[0] for one in names if one.endswith(".dist-info") for mark in "-_"
                }
        return self._installed[folder]

    def _locate(self, file: str) -> str:
        """A host job's links are its user's own. A container's must not be followed out of it."""
        path = posixpath.normpath(posixpath.join(self._folder, file.replace("\0", "")))
        return os.path.realpath(path) if self._on_host else path

    def lines(self, file: str) -> list[str]:
        if file not in self._files:
            self._files[file] = []
            with suppress(OSError, ValueError), self._tree.open(self._locate(file)) as opened:
                self._files[file] = opened.read(_LARGEST_FILE).decode(errors="replace").split("\n")
        return self._files[file]

    def line(self, file: str, number: int) -> str | None:
        lines = self.lines(file)
        return lines[number - 1].strip()[:200] if 0 < number <= len(lines) else None
