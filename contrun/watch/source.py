"""The job's source code: which frames are the user's own, what their lines say, and what they could wake."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import PurePosixPath

from contrun.checkpoint.tree import Tree
from contrun.runtime.folders import mounts, workdir
from contrun.store.run import Run
from contrun.watch import procfs
from contrun.watch.evidence import Frame

_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python[\d.]+t?/|\.egg/|^<(?!stdin>|ipython)")
_ENTRY_SCRIPT = re.compile(r"/bin/[^/.]+$")
_MOST_ENTRIES = 2000
_LARGEST_FILE = 1 << 20

_DEFINITION = re.compile(r"(\s*)(?:async\s+)?def\s+(\w+)")
_CALL = re.compile(r"(\w+)\(")
_TEXT = re.compile(r"""#.*|"{3}[\s\S]*?"{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_HOLDS_OR_FEEDS = re.compile(r"\byield\b|\bstdin\b|\bos\.write\b|\bwith\s+[\w.]+\s*:")

# What a reporting loop is made of. Any other call might wake another thread.
_HARMLESS = re.compile(
    r"sleep|wait|is_set|time|monotonic|perf_counter|ctime|strftime|now|utcnow|isoformat|getpid"
    r"|print|debug|info|warning|open|write|write_text|flush|close|makedirs|mkdir|touch|utime|replace|join|Path"
    r"|socket|socketpair|create_connection|connect|bind|listen|accept|getsockname|settimeout|sendto|sendall"
    r"|recv|recvfrom|urlopen|Request|request|getresponse|read|post|dumps?|encode|decode|format"
    r"|str|repr|int|float|bytes|len|range|round|dict|min|max|sum|if|elif|while|and|or|not|in|except"
)
_TAKES = {"get", "task_done"}
_FEEDS = re.compile(
    r"\byield\b|\.set\(\)|\.(?:put(?:_nowait)?|notify(?:_?[aA]ll)?|release|set_result|call_soon_threadsafe)\("
)
_SENDS = re.compile(r"\.send(?:_bytes)?\(")
QUEUE_GET = re.compile(r"(?:^|/)[qQ]ueues?\.py:get$")
_BOOTSTRAP = re.compile(r"from multiprocessing\.\w+ import \w*main")


class Sources:
    """Reads source files as one process sees them. It may block on a stalled mount."""

    def __init__(self, run: Run, pid: int) -> None:
        self._on_host = run.spec.runtime == "host"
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

    def hands_over(self, frames: Sequence[Frame]) -> bool | None:
        """Whether the functions that a thread runs, or those that they call, could wake another thread."""
        # Taking an item wakes a thread that waits to put one, but not if the queue is empty.
        starved = any(QUEUE_GET.search(f"{frame.file}:{frame.function}") for frame in frames)
        frames = [frame for frame in frames if frame.own] or [
            frame for frame in frames if "-packages/" in frame.file
        ]
        answers = [
            _hands_over(self.lines(frame.file), frame, _TAKES if starved else set()) for frame in frames
        ]
        return None if not frames or None in answers else any(answers)

    def feeds(self, frames: Sequence[Frame]) -> bool:
        """Whether the user's functions that a thread runs, or those that they call, plainly wake another."""
        for frame in (frame for frame in frames if frame.own):
            lines = self.lines(frame.file)
            code = "\n".join(_reached(lines, frame))
            if _FEEDS.search(code) or (_SENDS.search(code) and any("Pipe(" in line for line in lines)):
                return True
        return False


def _functions(lines: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each function's name, first and last index. Indentation tells, since `ast` can't read Python 2."""
    for first, line in enumerate(lines):
        if found := _DEFINITION.match(line):
            last = first
            for index in range(first + 1, len(lines)):
                text = lines[index].lstrip()
                if text and text[0] not in "#)":
                    if len(lines[index]) - len(text) <= len(found[1]):
                        break
                    last = index
            yield found[2], first, last


def _reached(lines: Sequence[str], frame: Frame) -> Iterator[str]:
    """The code of a frame's function, and of those in the same file that it calls."""
    functions = list(_functions(lines))
    pending = [one for one in functions if one[0] == frame.function and one[1] < frame.line <= one[2] + 1]
    seen = set(pending)
    while pending:
        _, first, last = pending.pop()
        body = _TEXT.sub("", "\n".join([lines[first].partition(":")[2], *lines[first + 1 : last + 1]]))
        yield body
        called = set(_CALL.findall(body))
        pending += [one for one in functions if one[0] in called and one not in seen]
        seen.update(pending)


def _hands_over(lines: Sequence[str], frame: Frame, harmless: set[str]) -> bool | None:
    """None if the frame's function isn't there."""
    code = "\n".join(_reached(lines, frame))
    if not code:
        return None
    called = set(_CALL.findall(code)) - harmless - {name for name, _, _ in _functions(lines)}
    return bool(_HOLDS_OR_FEEDS.search(code)) or not all(map(_HARMLESS.fullmatch, called))
