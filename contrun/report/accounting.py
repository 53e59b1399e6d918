"""Where a run's time went, and so how much of it was useful work. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from contrun.store.state import FINAL, Attempt, RunState
from contrun.watch.metrics.recorder import Sample
from contrun.watch.observed import Observed

Use = Literal["useful", "lost", "stalled", "restarting", "paused", "waiting"]
MEANINGS: Mapping[Use, str] = {
    "useful": "Useful work",
    "lost": "Work done again",
    "stalled": "Hung or NaN",
    "restarting": "Starting again",
    "paused": "Paused for commits",
    "waiting": "Between attempts",
}


class Span(NamedTuple):
    start: float
    end: float
    use: Use
    attempt: int


def spans(state: RunState, seen: Mapping[int, Observed], samples: Sequence[Sample], now: float) -> list[Span]:
    """The time from the first start on, oldest first, less any spent finished before a `contrun resume`."""
    started = [one for one in state.attempts if one.started]
    own = {number: list(group) for number, group in groupby(samples, lambda sample: sample.attempt)}
    found: list[Span] = []
    redone: tuple[int, int] | None = None  # the earliest position that a later attempt began at
    redone_after: float | None = None  # the same as a time, for jobs that show no steps
    for attempt in reversed(started):
        observed, readings = seen.get(attempt.number, Observed()), own.get(attempt.number, [])
        lost_from = _reached(observed, readings, redone) if redone and observed.position else redone_after
        found += _split(attempt, observed, readings, lost_from, now, attempt is not started[0])
        if observed.first_position:
            redone = min(redone or observed.first_position, observed.first_position)
        if (basis := _basis(state, attempt)) is not None:
            redone_after = basis if redone_after is None else min(redone_after, basis)
    return sorted(span for span in (*found, *_waits(state, started, now)) if span.end > span.start)


def totals(state: RunState, found: Sequence[Span]) -> dict[Use, float]:
    """Seconds for each use that had any."""
    seconds = dict.fromkeys(MEANINGS, 0.0)
    for span in found:
        seconds[span.use] += span.end - span.start
    pauses = {
        one.id: (one.created, one.detail["pause"]) for one in state.ever_taken if one.detail.get("pause")
    }
    for when, pause in pauses.values():
        use = next((span.use for span in found if span.start <= when < span.end), None)
        if use and use != "waiting":
            taken = min(pause, seconds[use])
            seconds[use] -= taken
            seconds["paused"] += taken
    return {use: length for use, length in seconds.items() if length >= 0.05}


def _reached(seen: Observed, readings: Sequence[Sample], position: tuple[int, int]) -> float | None:
    """When an attempt began on the position that a later one began on, judged between its samples."""
    if seen.first_position and seen.first_position >= position:
        return 0
    before = None
    for sample in filter(_shows, readings):
        if (sample.epoch or 0, sample.step or 0) >= position:
            if before is None or before.epoch != sample.epoch or before.step is None or sample.step is None:
                return (before or sample).time
            share = (position[1] - 1 - before.step) / (sample.step - before.step)
            return before.time + share * (sample.time - before.time)
        before = sample
    return None


def _shows(sample: Sample) -> bool:
    return sample.step is not None or sample.epoch is not None


def _basis(state: RunState, attempt: Attempt) -> float | None:
    """The time of the files that an attempt began from. None if they were the live ones."""
    if attempt.resumed_from is None:
        return 0
    return next((one.created for one in state.ever_taken if one.id == attempt.resumed_from), None)


def _split(
    attempt: Attempt,
    seen: Observed,
    readings: Sequence[Sample],
    lost_from: float | None,
    now: float,
    again: bool,
) -> Iterator[Span]:
    assert attempt.started
    start, end = attempt.started, attempt.ended or now
    stalled = end
    if attempt.outcome and attempt.outcome.cause == "hang":
        stalled = seen.last_progress or start
    if seen.nan_since and (seen.nan_sustained or (attempt.outcome and attempt.outcome.cause == "nan")):
        stalled = min(stalled, seen.nan_since)
    stalled = min(max(stalled, start), end)
    working = start
    if again:  # the last sample without a step is the latest time at which it was surely still starting
        first = next((one.time for one in readings if _shows(one)), start)
        working = min(max((one.time for one in readings if one.time < first), default=start), stalled)
    working = max(working, start)
    lost = stalled if lost_from is None else min(max(lost_from, working), stalled)
    yield Span(start, working, "restarting", attempt.number)
    yield Span(working, lost, "useful", attempt.number)
    yield Span(lost, stalled, "lost", attempt.number)
    yield Span(stalled, end, "stalled", attempt.number)


def _waits(state: RunState, started: Sequence[Attempt], now: float) -> Iterator[Span]:
    reopened = state.reopenings
    for attempt, following in zip(started, [*started[1:], None], strict=False):
        if attempt.ended and (following or state.state not in FINAL):
            end = (following and following.started) or now
            start = max((at for at in reopened if attempt.ended < at <= end), default=attempt.ended)
            yield Span(start, end, "waiting", attempt.number)
