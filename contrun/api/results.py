"""What the methods of `Client` return, where no lower layer has a type for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from contrun.store.outcome import CheckpointEntry
    from contrun.watch.evidence import Evidence

GarbageKind = Literal["unneeded", "container_files", "backups"]


@dataclass(frozen=True)
class Preview:
    attempts: tuple[Mapping[str, Any], ...] = ()  # each run's first, with placeholders for ids and cards
    script: str | None = None  # in their place, what a cluster's scheduler would get


@dataclass(frozen=True)
class Validation:
    runs: tuple[Mapping[str, Any], ...]  # each one's resolved spec
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Stacks:
    evidence: "Evidence"
    live: bool  # read just now, and not saved before a kill


@dataclass(frozen=True)
class Profile:
    text: str
    flame_graph: str  # SVG
    gaps: tuple[str, ...]


@dataclass(frozen=True)
class Metrics:
    columns: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]  # read as they are asked for, since a sweep may have millions


@dataclass(frozen=True)
class Executed:
    exit_code: int
    output: bytes  # stdout and stderr together


@dataclass(frozen=True)
class Removal:
    id: str
    label: str
    results: tuple[str, ...]  # what would be lost


@dataclass(frozen=True)
class Garbage:
    what: str
    size: int
    kind: GarbageKind
    keep: int | None  # with `kind`, this lets another process find it again


@dataclass(frozen=True)
class Checkpoints:
    entries: "tuple[CheckpointEntry, ...]"  # oldest first
    warnings: tuple[str, ...]
    why_none: str | None
