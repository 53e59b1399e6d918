"""A flame graph of the very samples that the tables count, as an SVG file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from contrun.report.markup import fill
from contrun.report.profile.stacks import Group
from contrun.report.profile.summary import file_of

_NARROWEST = 0.0005
_DEEPEST = 200


@dataclass
class _Node:
    own: bool = False
    count: int = 0
    children: dict[str, "_Node"] = field(default_factory=dict)


class Box(NamedTuple):
    label: str
    row: int
    left: float  # a share of the width
    width: float
    colour: str


def flame_graph(groups: Sequence[Group], title: str, about: str, redact: Callable[[str], str]) -> str:
    """One graph for each group, each as wide as the page, with calls growing downward."""
    boxes: list[tuple[int, Box]] = []
    row = 0
    for index, group in enumerate(groups):
        own = [Box(group.title, row, 0, 1, "#d5d9e0"), *_boxes(_tree(group), row + 1, 0, group.samples)]
        boxes += ((index, box) for box in own)
        row = max(box.row for box in own) + 2
    return fill("flame.svg", redact, title=title, about=about, boxes=boxes, rows=row)


def _tree(group: Group) -> _Node:
    root = _Node()
    for stack, count in group.stacks.items():
        node = root
        for frame in stack[:_DEEPEST]:
            label = f"{frame.function} ({file_of(frame)}:{frame.line})"
            node = node.children.setdefault(label, _Node(frame.own))
            node.count += count
    return root


def _boxes(node: _Node, row: int, left: float, total: int) -> Iterator[Box]:
    for label, child in sorted(node.children.items(), key=lambda item: -item[1].count):
        if (width := child.count / total) >= _NARROWEST:
            hue = crc32(label.encode(errors="replace")) % 24
            yield Box(
                label,
                row,
                left,
                width,
                f"hsl({18 + hue},92%,68%)" if child.own else f"hsl({198 + hue},62%,80%)",
            )
            yield from _boxes(child, row + 1, left, total)
        left += width
