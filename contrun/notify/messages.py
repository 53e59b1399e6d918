"""What is worth telling a user who isn't looking. Pure functions of a run's state."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from contrun.base.units import format_duration
from contrun.diagnose.summary import Summary, by_loss, loss_text, params_text, state_counts
from contrun.store import events
from contrun.store.state import Attempt, RunState

Kind = Literal["success", "failure", "hang", "nan", "resume", "quarantine"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_SWEEP_EXAMPLES = 3


class Message(NamedTuple):
    key: str  # the same whenever this piece of news is found again
    kinds: tuple[Kind, ...]  # the weightiest first
    title: str  # to follow the run's name
    lines: tuple[str, ...]
    final: bool = False
    standing: bool = False  # it holds until somebody acts, so it is never too late to tell


def of_run(state: RunState, moved: float | None) -> Iterator[Message]:
    """The news that is still current; what the user did is none. `moved`: when the job last got on."""
    last = state.last if len(state.attempts) > state.reopened_after else None
    if state.state == "succeeded":
        took = format_duration(sum(one.seconds for one in state.attempts))
        over = f" over {len(state.attempts)} attempts" if len(state.attempts) > 1 else ""
        doubts = last.outcome.warnings if last and last.outcome else ()
        lines = (state.reason, f"It ran for {took}{over}.", *doubts)
        yield _ending(
            state, last, Message(f"end-{state.since}", ("success",), "succeeded", lines, final=True)
        )
    elif state.state == "failed":
        why = last.decision.reason if last and last.decision and last.decision.action == "finish" else ""
        lines = (state.reason, why and f"It is not retried: {why}")
        yield _ending(state, last, Message(f"end-{state.since}", ("failure",), "failed", lines, final=True))
    elif state.finished:
        return
    elif last and last.outcome and last.decision and last.decision.action != "finish":
        title = "waits for disk space" if last.decision.action == "wait_for_room" else "is resuming"
        lines = (f"Attempt {last.number} {last.outcome.summary}", last.decision.reason)
        yield _ending(state, last, Message(f"attempt-{last.number}", ("resume",), title, lines))
    elif last and not last.ending and not last.ended:
        # A new supervisor clears a warning and raises it again, so the keys don't rest on the journal.
        wanted: list[tuple[str, str, Kind, str]] = [
            ("gpu_sick", "gpu", "quarantine", "has a quarantined GPU"),
            ("hang", f"hang-{moved}", "hang", "looks hung"),
            ("nan", "nan", "nan", "has a NaN loss"),
        ]
        for warning, key, kind, title in wanted:
            if text := state.warnings.get(warning):
                lines = (text, "The job is left running.")
                yield Message(f"{key}-{last.number}", (kind,), title, lines, standing=True)


def _ending(state: RunState, attempt: Attempt | None, message: Message) -> Message:
    """The news with what else the attempt's end was, so that one end makes one message."""
    if attempt is None or attempt.outcome is None:
        return message
    kinds, lines, cause = message.kinds, message.lines, attempt.outcome.cause
    if cause == "hang" or cause == "nan":
        kinds = (cause, *kinds)
    for event in state.every(events.GpuFault):
        if (event.number, event.kind) == (attempt.number, "hardware"):
            kinds = ("quarantine", *kinds)
            lines += () if event.reason in lines[0] else (event.reason,)
    if frame := attempt.outcome.detail.get("frame") if cause != "completed" else None:
        source = f": {frame['source'].strip()}" if frame.get("source") else ""
        lines = (lines[0], f"{frame['file']}:{frame['line']} in {frame['function']}{source}", *lines[1:])
    return message._replace(kinds=tuple(dict.fromkeys(kinds)), lines=lines)


def of_sweep(runs: Sequence[Summary]) -> Message | None:
    """The summary of a sweep whose runs have all finished, unless the user's stop is what ended it."""
    last = max(runs, key=lambda run: run.since or 0)
    if last.state == "stopped":
        return None
    failed = [run for run in runs if run.state == "failed"]
    best = by_loss(run for run in runs if run.state == "succeeded")[:1]
    lines = [f"Lowest loss: {loss_text(run.loss)} with {params_text(run.params)} ({run.id})" for run in best]
    examples = {run.reason: run for run in reversed(failed)}
    for run in list(examples.values())[-_SWEEP_EXAMPLES:]:
        lines.append(f"{params_text(run.params)} ({run.id}) failed: {run.reason}")
    kinds: tuple[Kind, ...] = ("failure",) if failed else ("success",)
    return Message(f"end-{last.since}", kinds, f"finished: {state_counts(runs)}", tuple(lines), final=True)
