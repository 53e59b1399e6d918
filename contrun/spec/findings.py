"""Collects the problems and warnings of one spec while it is resolved."""

from dataclasses import dataclass, field

from contrun.spec.problems import Place, Problem
from contrun.spec.tree import KeyPath, Node


@dataclass
class Findings:
    """Each key is reported once, however many runs of a matrix share its mistake."""

    root: Node
    problems: list[Problem]
    broken: set[str]  # top-level keys with a problem, from which nothing more should be concluded
    stored: bool = False  # the spec is a stored run's, so its files and secrets may be gone by now
    warnings: list[str] = field(default_factory=list)
    _seen: set[tuple[str | int, ...]] = field(default_factory=set)

    def refuse(self, path: KeyPath, message: str, fix: str) -> None:
        if self._first("problem", *path):
            self.problems.append(self.root.problem(path, message, fix))

    def warn(self, path: KeyPath, message: str, fix: str) -> None:
        if self._first("warning", *path):
            self.warnings.append(self.root.problem(path, message, fix).warning)

    def sound(self, *keys: str) -> bool:
        return self.broken.isdisjoint(keys)

    def is_new(self, path: KeyPath) -> bool:
        """Whether the value was written just now, and so must hold on this machine and in this shell."""
        return not self.stored or any(node.place != Place() for _, node in self.root.follow(path))

    def _first(self, *mark: str | int) -> bool:
        new = mark not in self._seen
        self._seen.add(mark)
        return new
