"""A profile as text: what the machine did meanwhile, and the top functions of each group. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from contrun.base.text import table
from contrun.base.units import format_size
from contrun.report.profile.stacks import Group, Stack, bare_name
from contrun.report.trends import gpu_use
from contrun.spec.model import WORK
from contrun.watch.evidence import Frame
from contrun.watch.metrics.recorder import Sample

_LEAST_SHARE = 0.01
_GROUPS = 6
_LOW_USE = 70
_LIBRARY = re.compile(r".*/(?:(?:site|dist)-packages|python\d[\d.]*)/")
_FETCHING = re.compile(r"torch/utils/data/|/[Qq]ueue\.py|multiprocessing/(queues|pool)\.py|python/data/ops/")


def file_of(frame: Frame) -> str:
    """Short enough to read: a library's from its package on, and the user's without its folders."""
    if not frame.own:
        return _LIBRARY.sub("", frame.file)
    inside = frame.file.removeprefix(f"{WORK}/")
    return inside.rpartition("/")[2] if inside.startswith("/") else inside


def machine(readings: Sequence[Sample]) -> str:
    parts = []
    if uses := _uses(readings):
        parts.append(
            f"GPU use {fmean(uses):.0f}%" + f" ({min(uses):.0f} to {max(uses):.0f})" * (min(uses) < max(uses))
        )
    if cores := [one.cpu for one in readings if one.cpu is not None]:
        parts.append(f"CPU {fmean(cores):.1f} cores")
    if reads := [one.read for one in readings if one.read is not None]:
        parts.append(f"disk reads {format_size(round(fmean(reads)))}/s")
    return ", ".join(parts)


def _uses(readings: Sequence[Sample]) -> list[float]:
    return [use for use in map(gpu_use, readings) if use is not None]


def tables(groups: Sequence[Group], most: int) -> Iterator[str]:
    for group in groups[:_GROUPS]:
        rows = [
            (f"{share:.0%}".rjust(4), frame.function, f"{file_of(frame)}:{frame.line}", caller)
            for share, frame, caller in _top(group)[:most]
        ]
        yield from ("", group.title)
        yield from (f"  {line}" for line in table(("TIME", "FUNCTION", "WHERE", "FROM YOUR CODE"), rows))
    if len(groups) > _GROUPS:
        yield from ("", f"The flame graph has {len(groups) - _GROUPS} more groups of processes.")


def _top(group: Group) -> list[tuple[float, Frame, str]]:
    """The share of the time of each line of the user's and each function of a library, with its caller."""
    lines: dict[tuple[Frame, str], Counter[Frame]] = {}
    for stack, count in group.stacks.items():
        leaf = stack[-1]
        place = leaf if leaf.own else Frame(leaf.function, leaf.file, 0)
        lines.setdefault((place, _caller(stack)), Counter())[leaf] += count
    found = [(own.total() / group.samples, own.most_common(1)[0][0], key[1]) for key, own in lines.items()]
    return sorted((one for one in found if one[0] >= _LEAST_SHARE), key=lambda one: -one[0])


def _caller(stack: Stack) -> str:
    own = next((frame for frame in reversed(stack[:-1]) if frame.own), None)
    return f"{file_of(own)}:{own.line}" if own else ""


def hint(groups: Sequence[Group], readings: Sequence[Sample]) -> str | None:
    """The usual answer to "why is the GPU at 20%?", where the samples bear it out."""
    if not (uses := _uses(readings)) or fmean(uses) >= _LOW_USE:
        return None
    for group in groups:
        fetching = sum(count for stack, count in group.stacks.items() if any(map(_fetches, stack)))
        # An idle worker waits on a queue too, which says the opposite.
        is_worker = any(
            bare_name(one) in ("_worker_loop", "worker") for stack in group.stacks for one in stack
        )
        if group.main and not is_worker and (share := fetching / group.samples) >= 0.3:
            return (
                f"{group.command} spends {share:.0%} of its time getting data or waiting on a queue, "
                "so the GPU probably waits for input. More loader workers, or less work for each sample, "
                "should help."
            )
    return None


def _fetches(frame: Frame) -> bool:
    return bare_name(frame) in ("get", "next", "__next__") and bool(_FETCHING.search(frame.file))
