"""A run's checkpoints, for people and as JSON."""

from typing import Any

from contrun.base.units import format_duration, format_size, format_time
from contrun.spec.model import Spec
from contrun.store.outcome import CheckpointEntry
from contrun.store.state import RunState

HEADER = ("ID", "KIND", "TAKEN", "ATTEMPT", "STEP", "SIZE", "NOTES")

_TRIGGERS = {
    "request": "on request",
    "stop": "at a stop",
    "success": "at the end",
    "crash": "after a failure",
}


def as_json(entry: CheckpointEntry) -> dict[str, Any]:
    detail = entry.detail
    return {
        "id": entry.id,
        "kind": entry.kind,
        "created": format_time(entry.created),
        "attempt": entry.attempt,
        "step": entry.step,
        "size": entry.size,
        "trigger": detail.get("trigger"),
        "image": detail.get("tag"),
        "pause": detail.get("pause"),
        "pause_reason": detail.get("pause_reason"),
        "partial": bool(detail.get("partial")),
        "bad": detail.get("bad"),
        "kept": detail.get("kept"),
        "unsettled": bool(detail.get("unsettled")),
    }


def notes(entry: CheckpointEntry) -> list[str]:
    detail = entry.detail
    reason = f", as {detail['pause_reason']}" if "pause_reason" in detail else ""
    found = [
        _TRIGGERS.get(detail.get("trigger", "")),
        detail.get("pause") and f"paused the job for {format_duration(detail['pause'])}{reason}",
        detail.get("partial") and "without saves that were busy or looked unfinished",
        detail.get("kept") and f"kept: {detail['kept']}",
        detail.get("unsettled") and "may have caught a save halfway",
        detail.get("bad") and f"passed over: {detail['bad']}",
    ]
    return [note for note in found if note]


def row(entry: CheckpointEntry, now: float) -> tuple[str, ...]:
    age, step = f"{format_duration(now - entry.created)} ago", "-" if entry.step is None else str(entry.step)
    return (
        entry.id,
        entry.kind,
        age,
        str(entry.attempt),
        step,
        format_size(entry.size),
        "; ".join(notes(entry)),
    )


def why_none(spec: Spec, state: RunState) -> str:
    if spec.checkpoint is None:
        return "its spec has no `checkpoint` key"
    if not state.finished:
        return f"one is taken every {format_duration(spec.checkpoint.every)}, if the job has saved"
    return "it ended before one was taken; `contrun checkpoint` takes one of the files that it left"


def warnings(state: RunState) -> list[str]:
    return [text for key, text in state.warnings.items() if key.startswith(("checkpoint", "restarted"))]
