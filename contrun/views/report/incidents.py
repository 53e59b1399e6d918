"""A run's journal as the events that a person would want on a timeline. Pure."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from contrun.store.journal import Event
from contrun.store.state import Attempt, RunState
from contrun.units import format_duration, format_size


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
        if event["event"] != "warning":
            found += _of_event(event)
        elif event["text"] is None:
            standing.discard(event["key"])
        elif event["key"] not in standing:  # later ones only reword it
            standing.add(event["key"])
            found.append(Incident(event["at"], "warning", "Warning", event["text"]))
    return sorted(found, key=lambda one: one.time)


def checkpoints(state: RunState) -> list[Incident]:
    """All that were ever taken, though retention has removed most."""
    saves = {event["id"]: event for event in state.events if event["event"] == "checkpoint"}
    return [
        Incident(
            save["created"],
            "plain",
            f"Checkpoint {save['id']}",
            ("" if save.get("step") is None else f"step {save['step']}, ") + format_size(save.get("size", 0)),
        )
        for save in saves.values()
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


def _of_event(event: Event) -> Iterator[Incident]:
    at = event["at"]
    match event["event"]:
        case "state" if "reopened" in event:
            yield Incident(at, "plain", "Resumed by hand")
        case "gpu_fault":
            yield Incident(at, "fault", "GPU fault", event["reason"])
        case "xid":
            yield Incident(at, "warning", f"Xid {event['xid']}", f"on {event['gpu']}")
        case "killed":
            yield Incident(at, "warning", "Killed", "the job outlasted its grace")
        case "resumed" if event.get("aside"):
            first = event["aside"][0]
            yield Incident(at, "warning", "Files moved aside", f"{first['path']}: {first['reason']}")
