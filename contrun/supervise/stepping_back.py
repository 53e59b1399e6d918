"""When a run's files are to blame for a failure, and which checkpoint to go back to. Pure."""

from dataclasses import replace

from contrun.checkpoint.retention import is_good
from contrun.spec.model import Spec
from contrun.store.outcome import Decision
from contrun.store.state import CheckpointEntry, RunState
from contrun.supervise.history import Ended, repeats, since_progress

_BLIND_STEPS_BACK = 2
_MACHINE_KEYS = ("resources", "gpus", "priority", "slurm")
_UNEXPLAINED = ("exception", "native", "signal", "child_failed", "unknown")


def failed_on_loading(history: list[Ended]) -> bool:
    """A damaged data file gives the same errors as a damaged save, but in the middle of training."""
    last = history[-1].outcome
    if any(one.outcome.failure == last.failure and one.progressed for one in history):
        return False
    # Start-up messages can look like steps, so with those it takes a repeat.
    return not last.stepped or repeats(history)


def may_be_its_files(state: RunState, history: list[Ended], older: CheckpointEntry) -> bool:
    """An error that no rule knows, before any step, and that the job didn't have when it saved `older`."""
    outcome = history[-1].outcome
    tried = sum(
        bool(one.attempt.decision and one.attempt.decision.restore) for one in since_progress(history)
    )
    if outcome.rule not in _UNEXPLAINED or outcome.stepped or tried >= _BLIND_STEPS_BACK:
        return False
    if _is_changed_and_untried(state):
        return False
    then = next((one.outcome for one in state.attempts if one.number == older.attempt), None)
    return then is not None and then.failure != outcome.failure


def _is_changed_and_untried(state: RunState) -> bool:
    """Whether `resume` has changed what the job runs, and the job has not trained since."""
    changes = [
        event["at"]
        for event in state.events
        if event["event"] == "code" or any(not key.startswith(_MACHINE_KEYS) for key in event.get("keys", ()))
    ]
    since = [one for one in state.attempts if changes and one.created >= changes[-1]]
    return bool(changes) and not any(one.outcome and one.outcome.stepped for one in since)


def older_checkpoint(state: RunState, history: list[Ended]) -> CheckpointEntry | None:
    """The newest one from before this failure, and before any that an attempt has already failed on."""
    last = history[-1]
    stuck = since_progress(history) or [last]
    spoilt = {one.attempt.number for one in stuck if one.outcome.failure == last.outcome.failure}
    given = {one.attempt.resumed_from for one in stuck if one.attempt.number in spoilt}
    given |= {
        event.get("same_as")
        for event in state.events
        if event["event"] == "resumed" and event.get("number") in spoilt
    }
    # A restore may fall back to an even older one, and the one that it named may since have been removed.
    decisions = (one.attempt.decision for one in history[-len(stuck) - 1 : -1])
    limits = [decision.detail["created"] for decision in decisions if decision and decision.restore]
    limit = min([float("inf"), *limits, *(one.created for one in state.checkpoints if one.id in given)])
    older = [one for one in _restorable(state) if one.created < limit and one.attempt not in spoilt]
    return older[-1] if older else None


def before_nan(state: RunState, history: list[Ended]) -> CheckpointEntry | None:
    finite = [one.outcome.finite_at for one in state.attempts if one.outcome and one.outcome.finite_at]
    cutoff = max(finite, default=history[-1].attempt.created)
    sound = [one for one in _restorable(state) if (one.detail.get("saved") or one.created) <= cutoff]
    return sound[-1] if sound else None


def _restorable(state: RunState) -> list[CheckpointEntry]:
    return sorted((one for one in state.checkpoints if is_good(one)), key=lambda one: one.created)


def step_back(spec: Spec, checkpoint: CheckpointEntry, why: str, newest: str | None = None) -> Decision:
    """`newest` is the checkpoint to come back to if stepping back turns out not to help."""
    return Decision(
        "retry",
        f"{why}, so it steps back to checkpoint {checkpoint.id}",
        delay=spec.resume.delay,
        restore=checkpoint.id,
        detail={"created": checkpoint.created, **({"newest": newest} if newest else {})},
    )


def newest_before(state: RunState, history: list[Ended]) -> str:
    return _left_behind(history) or _restorable(state)[-1].id


def _left_behind(history: list[Ended]) -> str | None:
    """The newest checkpoint before the steps back, while those have only met the same failure again."""
    for one in reversed(history):
        if one.counted and one.outcome.failure != history[-1].outcome.failure:
            break
        if one.attempt.decision and "newest" in one.attempt.decision.detail:
            return str(one.attempt.decision.detail["newest"])
        if one.progressed or one.outcome.stepped or one.saves > 1:
            break
    return None


def with_way_back(decision: Decision, state: RunState, history: list[Ended]) -> Decision:
    """Name the checkpoint for `contrun resume`, where the live files are no place to go on from."""
    if history[-1].outcome.cause == "nan":
        target, why = before_nan(state, history), "Its newest files may hold NaN"
    else:
        left = _left_behind(history)
        target = next((one for one in state.checkpoints if one.id == left), None)
        why = "Its older checkpoints did no better"
    if target is None or (history[-1].attempt.resumed_from == target.id and not history[-1].outcome.stepped):
        return decision
    advice = (*decision.advice, f"{why}, so a resume starts from checkpoint {target.id}.")
    return replace(decision, advice=advice, detail={**decision.detail, "resume_from": target.id})
