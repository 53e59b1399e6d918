"""The journal's record of the job's files that contrun has moved. Paths are as the job sees them."""

from collections.abc import Iterator
from dataclasses import dataclass

from contrun.records import from_data
from contrun.store.journal import Event
from contrun.store.state import RunState


@dataclass(frozen=True)
class MovedFile:
    path: str
    to: str
    reason: str  # worded to follow the path
    grounds: str  # what entitled contrun to move it; "commit" for a damaged save inside an image


def moved_before(state: RunState, number: int) -> list[MovedFile]:
    """What was moved ahead of an attempt. A move that a kill cut short is journalled twice."""
    files = (one for event in _events(state, number) for one in event["files"])
    return list(dict.fromkeys(from_data(MovedFile, one) for one in files))


def added_before(state: RunState, number: int) -> set[str]:
    """The paths that a checkpoint filled ahead of an attempt, and that had held nothing."""
    added = {path for event in _events(state, number) for path in event["added"]}
    return added - {one.path for one in moved_before(state, number)}


def is_undone(state: RunState, number: int) -> bool:
    """Whether the rollback ahead of an attempt has been undone."""
    return any(event["event"] == "undone" and event["number"] == number for event in state.events)


def _events(state: RunState, number: int) -> Iterator[Event]:
    return (event for event in state.events if event["event"] == "moved" and event["number"] == number)
