"""py-spy's raw output, sorted into groups of threads that do the same work. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from contrun.watch.evidence import Frame

Stack = tuple[Frame, ...]  # outermost first

_PROCESS = re.compile(r'process (\d+):"(.*?)"(?:;(?=process \d+:"|thread |[^;\s]+ \()|$)', re.DOTALL)
_ENTRY = re.compile(
    r"^(process \d+:.*?) (\d+)$(?=\nprocess \d+:|\n*(?:py-spy>|\Z))", re.DOTALL | re.MULTILINE
)
_FRAME = re.compile(r"(.*?) \((.*?)(?::(\d+))?\)")
_LEAST_SHARE = 0.1
_PARKED = ("wait", "select", "poll", "_worker", "_feed", "accept", "_recv", "_wait_for_tstate_lock")


@dataclass
class Group:
    command: str
    depth: int  # 0 for a process that no other Python process started
    main: bool  # its main threads, or else all the others
    pids: set[int] = field(default_factory=set)
    stacks: Counter[Stack] = field(default_factory=Counter)

    @property
    def samples(self) -> int:
        return self.stacks.total()

    @property
    def title(self) -> str:
        count = len(self.pids)
        who = (
            f"{count} {'child ' * bool(self.depth)}processes"
            if count > 1
            else "a child process" * bool(self.depth)
        )
        about = ", ".join(filter(None, (who, "" if self.main else "other threads")))
        return f"{self.command} ({about})" if about else self.command


def bare_name(frame: Frame) -> str:
    """From Python 3.11 on, a method's name comes with its class."""
    return frame.function.rpartition(".")[2]


def groups(outputs: Iterable[str], is_own: Callable[[str], bool]) -> list[Group]:
    """Parents first. Threads other than the main one count only while they aren't parked in a library."""
    found: dict[tuple[int, str, bool], Group] = {}
    for output in outputs:
        for pid, depth, command, stack, count in _entries(output, is_own):
            main = not (stack[0].function.endswith("bootstrap") and stack[0].file.endswith("threading.py"))
            if main or stack[-1].own or bare_name(stack[-1]) not in _PARKED:
                group = found.setdefault((depth, command, not main), Group(command, depth, main))
                group.pids.add(pid)
                group.stacks[stack] += count
    # A thread that woke for a moment would otherwise get a table that adds up to 100%.
    least = _LEAST_SHARE * max((one.samples / len(one.pids) for one in found.values()), default=0)
    return [found[key] for key in sorted(found) if found[key].main or found[key].samples >= least]


def _entries(output: str, is_own: Callable[[str], bool]) -> Iterator[tuple[int, int, str, Stack, int]]:
    """A line is `process 1:"argv";...;function (file:line);... COUNT`, and argv may hold anything."""
    for text, count in _ENTRY.findall(output):
        depth, pid, command = -1, 0, ""
        while process := _PROCESS.match(text):
            depth, pid, command, text = depth + 1, int(process[1]), process[2], text[process.end() :]
        matches = filter(None, map(_FRAME.fullmatch, text.split(";")))
        stack = tuple(Frame(one[1], one[2], int(one[3] or 0), is_own(one[2])) for one in matches)
        if stack:
            yield pid, depth, _briefly(command), stack, int(count)


def _briefly(command: str) -> str:
    """The program and its script. Its options tell workers apart that belong together, and may be secret."""
    program, *words = command.split() or ["python"]
    if "-c" in words:
        return f"{program.rpartition('/')[2]} -c"
    script = next((word for word in words if not word.startswith("-")), "")
    return f"{program.rpartition('/')[2]} {script.rpartition('/')[2]}".strip()
