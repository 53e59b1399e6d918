"""A run's journal as the events that a person would want on a timeline. Pure."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from contrun.base.units import format_duration, format_size
from contrun.store import events
from contrun.store.state import Attempt, RunState


class Incident(NamedTuple):
    time: float
    level: Literal["plain", "good", "warning", "fault"]
    title: str
    text: str = ""


def incidents(state: RunState) -> list[Incident]:
    """Oldest first."""
    found = [one for attempt in state.attempts for one in _of_attempt(attempt)]
    standing = set()
    for event in state.events:
        if not isinstance(event, events.Warned):
            found += _of_event(event)
        elif event.text is None:
            standing.discard(event.key)
        elif event.key not in standing:  # later ones only reword it
            standing.add(event.key)
            found.append(Incident(event.at, "warning", "Warning", event.text))
    return sorted(found, key=lambda one: one.time)


def checkpoints(state: RunState) -> list[Incident]:
    """All that were ever taken, though retention has removed most."""
    return [
        Incident(
            one.created,
            "plain",
            f"Checkpoint {one.id}",
            ("" if one.step is None else f"step {one.step}, ") + format_size(one.size),
        )
        for one in state.ever_taken
    ]


def _of_attempt(attempt: Attempt) -> Iterator[Incident]:
    name, outcome, decision = f"Attempt {attempt.number}", attempt.outcome, attempt.decision
    if attempt.started:
        sources = {None: "", "live": ", from the files that the last one left"}
        source = sources.get(attempt.resumed_from, f", from checkpoint {attempt.resumed_from}")
        yield Incident(attempt.started, "plain", f"{name} started", f"on {attempt.host}{source}")
    if attempt.ended and outcome:
        text = f"after {format_duration(attempt.seconds)}, {outcome.summary}"
        if outcome.cause == "completed":
            yield Incident(
                attempt.ended, "good", f"{name} completed", f"after {format_duration(attempt.seconds)}"
            )
        elif outcome.cause == "stopped":
            yield Incident(attempt.ended, "plain", f"{name} was stopped", text)
        else:
            then = f"; {decision.reason}" if decision else ""
            yield Incident(attempt.ended, "fault", f"{name}: {outcome.cause}", text + then)


def _of_event(event: events.Event) -> Iterator[Incident]:
    match event:
        case events.Entered() if event.reopened:
            yield Incident(event.at, "plain", "Resumed by hand")
        case events.GpuFault():
            yield Incident(event.at, "fault", "GPU fault", event.reason)
        case events.XidSeen():
            yield Incident(event.at, "warning", f"Xid {event.xid}", f"on {event.gpu}")
        case events.Killed():
            yield Incident(event.at, "warning", "Killed", "the job outlasted its grace")
        case events.Resumed(aside=[first, *_]):
            yield Incident(event.at, "warning", "Files moved aside", f"{first['path']}: {first['reason']}")
