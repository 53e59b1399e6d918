"""A spec as written: text, lists and mappings that remember their place."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from contrun.spec.problems import Place, Problem, SpecError

MAX_DEPTH = 32
MAX_NODES = 100_000

KeyPath = Sequence[str | int]


class Null(str):
    """An unquoted `null` or `~`. It unsets a key of the spec, but reaches the job as typed."""


@dataclass
class Node:
    value: "str | list[Node] | dict[str, Node] | None"  # None: nothing was written
    place: Place
    index: int | None = None  # where it stood in its list, before items were removed

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        return self.value

    def child(self, part: str | int) -> "Node | None":
        if isinstance(self.value, dict) and isinstance(part, str):
            return self.value.get(part)
        if isinstance(self.value, list) and isinstance(part, int) and part < len(self.value):
            return self.value[part]
        return None

    def follow(self, path: KeyPath) -> Iterator[tuple[str | int, "Node"]]:
        """The steps of `path` that were written. A short form leaves some out: `gpus: 2` has no `count`."""
        node = self
        for part in path:
            child = node.child(part)
            if child is not None:
                node = child
                yield part, node
            elif isinstance(node.value, dict) and isinstance(part, str):
                return

    def find(self, path: KeyPath) -> "Node | None":
        nodes = [node for _, node in self.follow(path)]
        return nodes[-1] if len(nodes) == len(path) else None

    def problem(self, path: KeyPath, message: str, fix: str) -> Problem:
        steps = list(self.follow(path))
        key = "".join(f".{p[:80]}" if isinstance(p, str) else f"[{node.index or p}]" for p, node in steps)
        return Problem(steps[-1][1].place if steps else self.place, key.removeprefix("."), message, fix)

    def remove(self, paths: Sequence[KeyPath]) -> None:
        """Take out what each path leads to. All are found first, as a removal renumbers a list."""
        chains = [[self, *(node for _, node in self.follow(path))] for path in paths]
        for *_, parent, node in (chain for chain in chains if len(chain) > 1):
            if isinstance(parent.value, dict):
                parent.value = {key: one for key, one in parent.value.items() if one is not node}
            elif isinstance(parent.value, list):
                for index, one in enumerate(parent.value):
                    one.index = one.index or index
                parent.value = [one for one in parent.value if one is not node]


def from_python(data: object) -> Node:
    """The tree of Python data, with numbers, booleans and paths as the text that YAML would hold."""
    place, budget = Place(), iter(range(MAX_NODES))

    def refuse(key: str, message: str) -> SpecError:
        fix = "use plain text, numbers, paths, lists and dicts"
        return SpecError([Problem(place, key.removeprefix(".")[:80], message, fix)])

    def convert(value: object, key: str, depth: int) -> Node:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise refuse(key, "the data is too large or too deeply nested to be a spec")
        if isinstance(value, Mapping):
            return Node({str(k): convert(v, f"{key}.{k}", depth + 1) for k, v in value.items()}, place)
        if isinstance(value, list | tuple | range):
            return Node([convert(item, key, depth + 1) for item in value], place)
        if isinstance(value, bool):
            return Node("true" if value else "false", place)
        if isinstance(value, os.PathLike):
            return Node(os.fsdecode(value), place)
        if isinstance(value, str) or hasattr(value, "__float__"):  # NumPy's numbers too
            return Node(str(value), place)
        if value is None:
            return Node(None, place)
        raise refuse(key, f"a value of type {type(value).__name__} can't be part of a spec")

    return convert(data, "", 0)
