"""The journal's record of the job's files that contrun has moved. Paths are as the job sees them."""

from collections.abc import Iterator

from contrun.store import events
from contrun.store.outcome import MovedFile
from contrun.store.state import RunState


def moved_before(state: RunState, number: int) -> list[MovedFile]:
    """What was moved ahead of an attempt. A move that a kill cut short is journalled twice."""
    return list(dict.fromkeys(one for event in _events(state, number) for one in event.files))


def added_before(state: RunState, number: int) -> set[str]:
    """The paths that a checkpoint filled ahead of an attempt, and that had held nothing."""
    added = {path for event in _events(state, number) for path in event.added}
    return added - {one.path for one in moved_before(state, number)}


def is_undone(state: RunState, number: int) -> bool:
    """Whether the rollback ahead of an attempt has been undone."""
    return any(event.number == number for event in state.every(events.Undone))


def _events(state: RunState, number: int) -> Iterator[events.Moved]:
    return (event for event in state.every(events.Moved) if event.number == number)
