"""What a job's output says about its checkpoints: their step, NaN, and an attempt that ignored them."""

from collections.abc import Sequence
from typing import Any

from contrun.checkpoint.capture import recycling
from contrun.checkpoint.storage import catalog, retention
from contrun.spec.model import Checkpoint
from contrun.store.outcome import CheckpointEntry
from contrun.store.writer import Writer
from contrun.watch.observed import Observed

FROM_ZERO = "restarted-from-zero"

_AFTER_NAN = "it was saved after the loss turned NaN"


def describe(seen: Observed, saved: float, position: recycling.Position | None) -> dict[str, Any]:
    """For the entry of a checkpoint whose save was made at that time and position."""
    facts: dict[str, Any] = {"finite_at": seen.finite_at}
    if position:
        facts |= {"step": position[1] if seen.step is not None else None, "position": list(position)}
    if seen.nan_sustained and saved > (seen.finite_at or 0):
        facts["bad"] = _AFTER_NAN
    return facts


def note_nan(writer: Writer, number: int, seen: Observed) -> None:
    """Pass over an attempt's checkpoints that no finite loss followed."""
    for one in writer.state.checkpoints:
        if one.attempt == number and one.detail.get("saved", 0) > (seen.finite_at or 0):
            catalog.amend(writer, one, bad=_AFTER_NAN)


def note_unloadable(writer: Writer, number: int) -> None:
    """Pass over the closing commit of an attempt that failed on its files, so it displaces no good one."""
    for one in writer.state.checkpoints:
        if one.attempt == number and one.detail.get("trigger") in catalog.AT_REST:
            catalog.amend(writer, one, bad="the job could not load these files")


def note_restart(
    writer: Writer, number: int, seen: Observed, positions: Sequence[recycling.Position]
) -> None:
    """Flag an attempt that ignored its saves, and keep the checkpoints that it is about to outdate."""
    state, first = writer.state, seen.first_position
    reason = f"attempt {number} started from zero"
    if first is None or state.warnings.get(FROM_ZERO, "").startswith(reason):
        return

    def position(entry: CheckpointEntry) -> tuple[int, ...]:
        """A closing checkpoint holds all that its attempt saved, whose steps it doesn't know."""
        outcome = state.attempts[entry.attempt - 1].outcome
        closing = outcome.position if outcome and entry.detail.get("trigger") in catalog.AT_REST else None
        return tuple(entry.detail.get("position") or closing or ())

    earlier = [one for one in state.checkpoints if one.attempt < number and retention.is_good(one)]
    earlier.sort(key=position)
    beginning = next(
        (one.outcome.first_position for one in state.attempts if one.outcome and one.outcome.first_position),
        None,
    )
    saved = position(earlier[-1]) if earlier else None
    if (
        not saved
        or beginning is None
        or not recycling.started_over(beginning, (saved[0], saved[1]), first, positions)
    ):
        return
    # Only the furthest and the last before the first restart: a job may start over every time.
    furthest = earlier[-(writer.run.spec.checkpoint or Checkpoint()).keep :]
    original = next((one for one in earlier if one.detail.get("original")), None)
    original = original or max(earlier, key=lambda one: one.created)
    for one in earlier:
        kept = reason if one in furthest or one is original else None
        catalog.amend(writer, one, kept=kept, original=one is original or None)
    advice = "Have the job load its newest save, or set `resume.command`"
    writer.warn(FROM_ZERO, f"{reason} although the job had saved; its earlier checkpoints are kept. {advice}")
