"""When a run's files may be to blame for a failure, which checkpoint to try, and when to undo that. Pure."""

from dataclasses import replace
from typing import Literal

from contrun.checkpoint.storage.retention import is_good
from contrun.spec.model import Spec
from contrun.store import events, moves
from contrun.store.outcome import CheckpointEntry, Decision
from contrun.store.state import Attempt, RunState
from contrun.supervise.history import Ended, repeats, since_progress

_BLIND_ROLLBACKS = 2
_MACHINE_KEYS = ("resources", "gpus", "priority", "slurm")
_UNEXPLAINED = ("exception", "native", "signal", "child_failed", "unknown")


def failed_on_loading(history: list[Ended]) -> bool:
    """A damaged data file gives a damaged save's errors, but names itself or comes in mid-training."""
    last = history[-1].outcome
    files = history[-1].attempt.aftermath
    if files.other_file or (files.trained and not last.stepped):
        return False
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
    if outcome.rule not in _UNEXPLAINED or outcome.stepped or tried >= _BLIND_ROLLBACKS:
        return False
    if history[-1].attempt.aftermath.other_file or _is_changed_and_untried(state):
        return False
    then = next((one.outcome for one in state.attempts if one.number == older.attempt), None)
    return then is not None and then.failure != outcome.failure


def _is_changed_and_untried(state: RunState) -> bool:
    """Whether `resume` has changed what the job runs, and the job has not trained since."""
    amended = [
        one
        for one in state.every(events.Amended)
        if any(not key.startswith(_MACHINE_KEYS) for key in one.keys)
    ]
    changes = sorted(one.at for one in (*amended, *state.every(events.CodeReplaced)))
    since = [one for one in state.attempts if changes and one.created >= changes[-1]]
    return bool(changes) and not any(map(_trained, since))


def _trained(attempt: Attempt) -> bool:
    return attempt.aftermath.trained or bool(attempt.outcome and attempt.outcome.stepped)


def older_checkpoint(state: RunState, history: list[Ended]) -> CheckpointEntry | None:
    """The newest one from before this failure, and before any that an attempt has already failed on."""
    last = history[-1]
    stuck = since_progress(history) or [last]
    spoilt = {one.attempt.number for one in stuck if one.outcome.failure == last.outcome.failure}
    given = {one.attempt.resumed_from for one in stuck if one.attempt.number in spoilt}
    given |= {one.same_as for one in state.every(events.Resumed) if one.number in spoilt}
    # A restore may fall back to an even older one, and the one that it named may since have been removed.
    decisions = (one.attempt.decision for one in history[-len(stuck) - 1 : -1])
    limits = [one.detail["created"] for one in decisions if one and one.restore and "created" in one.detail]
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


def roll_back(
    spec: Spec, last: Ended, checkpoint: CheckpointEntry, after: Literal["nan", "start-up"], why: str
) -> Decision:
    """Or end the run and leave it to the user, where the files lie in a volume or a live folder."""
    if last.attempt.aftermath.shared:
        reason = f"{why}, and contrun moves no sound file in a folder that it doesn't own"
        return Decision("finish", reason, detail={"offered": checkpoint.id})
    return Decision(
        "retry",
        f"{why}, so it rolls back to checkpoint {checkpoint.id}",
        delay=spec.resume.delay,
        restore=checkpoint.id,
        detail={"created": checkpoint.created, "after": after},
    )


def with_undoing(decision: Decision, state: RunState, history: list[Ended]) -> Decision:
    """Name the rollbacks to take back before anything else happens, newest first."""
    last, ends = history[-1], decision.action == "finish"
    undone: list[int] = []
    for number, after in reversed(_standing_rollbacks(state)):
        # The files from before damage or NaN are no place to go on from, so they return only for their owner.
        shown = ends and decision.state == "failed"
        if after == "start-up":
            shown = ends or (last.counted and not last.traceless)
        if not shown or decision.state == "succeeded" or _has_helped(state, number, undone):
            break
        undone.append(number)
    return replace(decision, detail={**decision.detail, "undo": undone}) if undone else decision


def _standing_rollbacks(state: RunState) -> list[tuple[int, str]]:
    """Each as the attempt that it preceded, with its grounds. A `contrun resume` accepts those before it."""
    found: dict[int, str] = {}
    for event in state.events:
        match event:
            case events.Restoring(number, after="damage" | "nan" | "start-up" as after):
                found.setdefault(number, after)
            case events.Moved(number, files) if any(one.grounds == "damage" for one in files):
                found.setdefault(number, "damage")
    return [
        (number, after)
        for number, after in found.items()
        if state.reopened_after < number <= len(state.attempts) and not moves.is_undone(state, number)
    ]


def _has_helped(state: RunState, number: int, undone: list[int]) -> bool:
    """It has if the job trained afterwards, other than to meet the same failure no further on."""
    before = [one.outcome for one in state.attempts[: number - 1] if one.outcome]
    best = max((one.position for one in before if one.position), default=None)
    for attempt in filter(_trained, state.attempts[number - 1 : min(undone, default=10**9) - 1]):
        outcome = attempt.outcome
        again = outcome and before and outcome.failure == before[-1].failure
        again = again and outcome and (outcome.located or outcome.cause == "nan")
        if not (outcome and again and best and outcome.position and outcome.position <= best):
            return True
    return False


def with_way_back(decision: Decision, state: RunState, history: list[Ended]) -> Decision:
    """For a run that ends: say where to go on from, if its live files are no place for that."""
    undone = [
        after for number, after in _standing_rollbacks(state) if number in decision.detail.get("undo", ())
    ]
    target = before_nan(state, history) if history[-1].outcome.cause == "nan" or "nan" in undone else None
    advice, detail = list(decision.advice), dict(decision.detail)
    if target and history[-1].attempt.aftermath.shared:
        detail["offered"] = target.id
    elif target:
        advice.append(f"Its newest files may hold NaN, so a resume starts from checkpoint {target.id}.")
        detail |= {"resume_from": target.id, "after": "nan"}
    if (
        any(one.attempt.decision and one.attempt.decision.detail.get("undo") for one in history[-2:-1])
        or undone
    ):
        advice.append(
            "Going back to an older checkpoint didn't help, so its newest files are in place again."
        )
    return replace(decision, advice=tuple(advice), detail=detail)
