"""The resume policy: from a run's attempts to what happens next, and why. It does no I/O.

Counts start afresh at each `contrun resume`.
"""

from collections import Counter
from dataclasses import dataclass, replace

from contrun.spec.model import Spec
from contrun.store.outcome import Decision, Outcome
from contrun.store.state import Attempt, CheckpointEntry, RunState

MACHINE_FAULTS = 10
"""Faults of the machine in a row, without progress, that end a run. They don't count toward `resume.max`."""
PLANNED_RESTARTS = 20
"""Recycled or preempted attempts in a row whose counter got no further, that end a run."""
MACHINE_DOWNS = 3
"""Attempts in a row that the machine ends by going down, each within `_SOON`, that hold a run."""
UNPROVEN = 20
"""How often likely progress is taken on trust, before a counter has to show a new best."""

_SOON = 12 * 3600
_LONG = 1800
_LONGEST_DELAY = 600
_OUTAGE_FACTOR = 15
_BLIND_STEPS_BACK = 2
_MACHINE_KEYS = ("resources", "gpus", "priority", "slurm")
_UNEXPLAINED = ("exception", "native", "signal", "child_failed", "unknown")

_POWER_ADVICE = (
    "A machine that freezes or reboots under GPU load most often has too weak a power supply, or a card fed "
    "by one split cable. Check the supply's rating against all cards at their peak.",
    "Have an administrator lower the cards' power limit (`nvidia-smi -pl WATTS`), then resume.",
    "Update the BIOS, turn off overclocking and PCIe power saving there, and check the cooling.",
)


@dataclass(frozen=True)
class _Ended:
    attempt: Attempt
    outcome: Outcome
    progressed: bool
    saves: int  # checkpoints taken of it

    @property
    def planned(self) -> bool:
        return self.outcome.cause in ("recycled", "preempted")

    @property
    def machine_fault(self) -> bool:
        outcome = self.outcome
        return (
            outcome.cause in ("engine_restart", "host_restart", "gpu_fault")
            or outcome.retry == "elsewhere"
            or outcome.rule == "disk_full"
        )

    @property
    def counted(self) -> bool:
        return not (self.planned or self.machine_fault)


def decide(spec: Spec, state: RunState) -> Decision:
    """What follows the run's last attempt, which must have ended."""
    history = _history(spec, state)
    decision = _decide(spec, state, history)
    if decision.action == "finish" and decision.state == "failed":
        return _with_way_back(decision, state, history)
    return decision


def _decide(spec: Spec, state: RunState, history: list[_Ended]) -> Decision:
    last = history[-1]
    if final := _final(spec, state, last):
        return final
    if last.planned:
        return _after_planned_end(history)
    if last.machine_fault:
        return _after_machine_fault(spec, history)
    if last.outcome.cause == "nan":
        return _after_nan(spec, state, history)
    if last.outcome.cause == "bad_checkpoint" and _failed_on_loading(history):
        older = _older_checkpoint(state, history)
        if older is None:
            return _finish("there is no older checkpoint to step back to")
        return _step_back(spec, older, "its files could not be loaded", _newest(state, history))
    return _after_failure(spec, state, history)


def _with_way_back(decision: Decision, state: RunState, history: list[_Ended]) -> Decision:
    """Name the checkpoint for `contrun resume`, where the live files are no place to go on from."""
    if history[-1].outcome.cause == "nan":
        target, why = _before_nan(state, history), "Its newest files may hold NaN"
    else:
        left = _left_behind(history)
        target = next((one for one in state.checkpoints if one.id == left), None)
        why = "Its older checkpoints did no better"
    if target is None or (history[-1].attempt.resumed_from == target.id and not history[-1].outcome.stepped):
        return decision
    advice = (*decision.advice, f"{why}, so a resume starts from checkpoint {target.id}.")
    return replace(decision, advice=advice, detail={**decision.detail, "resume_from": target.id})


def _final(spec: Spec, state: RunState, last: _Ended) -> Decision | None:
    outcome, limit = last.outcome, spec.resources.time
    if outcome.cause == "completed":
        return Decision("finish", "the job completed", "succeeded")
    if outcome.cause == "stopped":
        return Decision("finish", "a stop is final until `contrun resume`", "stopped")
    if outcome.cause == "timeout" or (limit and sum(one.seconds for one in state.attempts) >= limit):
        return _finish("its time limit is final")
    if outcome.retry == "no":
        return _finish("running it again unchanged can't help")
    if spec.resume.mode == "off":
        return _finish("the spec says `resume: off`")
    if spec.resume.mode == "auto" and last.attempt.wrote_files is not False:
        wrote = "wrote" if last.attempt.wrote_files else "may have written"
        return _finish(
            f"it {wrote} files that a second attempt could overwrite",
            "If the job can go on from its own files, `resume: on` in the spec retries it unasked.",
        )
    return None


def _after_planned_end(history: list[_Ended]) -> Decision:
    stuck = [one for one in _since_progress(history) if one.planned and one.outcome.position]
    if len(stuck) >= PLANNED_RESTARTS:
        return _finish(
            f"it was restarted {len(stuck)} times in a row and never got further",
            "Check that the job saves, and goes on from its save.",
        )
    if history[-1].outcome.cause == "preempted":
        return Decision("requeue", "a preemption is no failure, so it isn't counted")
    return Decision("retry", "a planned restart is no failure, so it isn't counted")


def _after_machine_fault(spec: Spec, history: list[_Ended]) -> Decision:
    last, recent = history[-1], history[-MACHINE_DOWNS:]
    downs = [one for one in recent if one.outcome.cause == "host_restart" and one.attempt.seconds < _SOON]
    if len(downs) == MACHINE_DOWNS and len({one.attempt.host for one in downs}) == 1:
        reason = f"the machine went down under {MACHINE_DOWNS} attempts in a row, so the run is held"
        return replace(_finish(reason, *_POWER_ADVICE), detail={"held": True})
    faults = sum(one.machine_fault for one in _since_progress(history))
    if faults >= MACHINE_FAULTS:
        return _finish(
            f"the machine failed it {faults} times in a row without progress",
            "Check the machine with `contrun doctor`.",
        )
    delay, outcome = _backoff(spec, faults), last.outcome
    if outcome.cause == "disk_full":
        return _wait_for_room(outcome, delay)
    if outcome.cause == "gpu_oom":
        return Decision(
            "requeue", "the memory was another process's, so it waits for a free card", delay=delay
        )
    if outcome.retry == "elsewhere":
        # A card whose fault the host saw is in quarantine already, and the run's other cards are sound.
        avoid = () if outcome.rule == "gpu_lost" else last.attempt.gpus
        return Decision("requeue", "the card was at fault, not the job", delay=delay, avoid=avoid)
    if outcome.cause == "host_restart":
        return Decision("requeue", "the machine went down, which isn't counted against the job")
    if outcome.cause == "engine_restart":
        return Decision("retry", "the engine stopped, which isn't counted against the job", delay=delay)
    if faults >= 2 and outcome.position is None and history[-2].outcome.signature == outcome.signature:
        return _finish("it could not reach its GPU in a second attempt either")
    return Decision("retry", "the card itself is sound, so it starts afresh on the same one", delay=delay)


def _after_nan(spec: Spec, state: RunState, history: list[_Ended]) -> Decision:
    if any(one.outcome.cause == "nan" for one in history[:-1]):
        return _finish("the loss turned NaN again after a step back to before it")
    sound = _before_nan(state, history)
    if sound is None:
        return _finish("there is no checkpoint from before the NaN to step back to")
    return _step_back(spec, sound, "its newest files may hold NaN")


def _before_nan(state: RunState, history: list[_Ended]) -> CheckpointEntry | None:
    finite = [one.outcome.finite_at for one in state.attempts if one.outcome and one.outcome.finite_at]
    cutoff = max(finite, default=history[-1].attempt.created)
    sound = [one for one in _restorable(state) if (one.detail.get("saved") or one.created) <= cutoff]
    return sound[-1] if sound else None


def _after_failure(spec: Spec, state: RunState, history: list[_Ended]) -> Decision:
    outcome = history[-1].outcome
    stalled = sum(one.counted for one in _since_progress(history))
    # Trouble outside a job that has already worked may well pass, however alike its errors are.
    outage = outcome.retry == "later" and any(one.outcome.stepped for one in history)
    if _repeats(history) and not outage:
        older = _older_checkpoint(state, history)
        if older and stalled < spec.resume.max and _may_be_its_files(state, history, older):
            why = "it failed twice before its first step, perhaps on its own files"
            return _step_back(spec, older, why, _newest(state, history))
        if outcome.cause == "hang":
            return _finish("it hung at the same point twice in a row, so the hang is deterministic")
        return _finish("the same failure came at the same point twice in a row")
    if stalled >= spec.resume.max:
        return _out_of_attempts(stalled)
    delay = _backoff(spec, stalled, _OUTAGE_FACTOR if outage else 1)
    if outcome.cause == "disk_full":
        return _wait_for_room(outcome, delay)
    if outcome.rule == "gpu_kernel" and history[-1].attempt.gpus:
        reason = "another card will show whether the fault is the card's or the code's"
        return Decision("requeue", reason, delay=delay, avoid=history[-1].attempt.gpus)
    if not stalled:
        return Decision("retry", "the attempt had made progress", delay=delay)
    reason = f"no progress, {stalled} of the {spec.resume.max} times allowed"
    return Decision("retry", reason, delay=delay)


def _history(spec: Spec, state: RunState) -> list[_Ended]:
    history: list[_Ended] = []
    best: tuple[int, int] | None = None
    trusted = 0
    # From the journal, as retention has removed most of them since.
    taken = {one["id"]: one.get("attempt") for one in state.events if one["event"] == "checkpoint"}
    saves = Counter(taken.values())
    for attempt in state.attempts[state.reopened_after :]:
        outcome = attempt.outcome
        if outcome is None:
            continue
        position = outcome.position
        # One lone number that never moves may be anything, such as a setting that the job prints.
        progressed = position is not None and (position > best if best else outcome.stepped)
        ended = _Ended(attempt, outcome, progressed, saves[attempt.number])
        if progressed:
            trusted = 0
        elif trusted < UNPROVEN and _likely_progress(spec, ended, history):
            ended, trusted = replace(ended, progressed=True), trusted + 1
        if position is not None:
            best = max(best or position, position)
        history.append(ended)
    return history


def _likely_progress(spec: Spec, ended: _Ended, earlier: list[_Ended]) -> bool:
    """For a job with no counter, or one that starts again at each stage. New files alone prove nothing."""
    outcome = ended.outcome
    if outcome.position is None or outcome.first_position is None:
        lasted = ended.attempt.seconds >= 5 * spec.watchdog.patience
        return (
            lasted and ended.saves > 0 and all(one.outcome.signature != outcome.signature for one in earlier)
        )
    before = next((one.outcome for one in reversed(earlier) if one.outcome.position), None)
    if not (before and before.position and before.first_position):
        return False
    return outcome.position > before.position and outcome.first_position > before.first_position


def _since_progress(history: list[_Ended]) -> list[_Ended]:
    start = max((index + 1 for index, one in enumerate(history) if one.progressed), default=0)
    return history[start:]


def _repeats(history: list[_Ended]) -> bool:
    """Whether the job's last two failures were the same, whatever the machine did between them."""
    counted = [one for one in history if one.counted]
    if len(counted) < 2 or any(one.progressed for one in history[history.index(counted[-2]) + 1 :]):
        return False
    before, last = counted[-2].outcome, counted[-1].outcome
    if last.position is None and counted[-1].saves > 2 and counted[-1].attempt.seconds > _LONG:
        return False  # it can't have met the same point: that would have come within one save
    if before.signature == last.signature:
        return True
    # A job that resumes right before the failure meets it again without showing a step.
    at_once = before.position is not None and not last.stepped
    return at_once and last.located and before.failure == last.failure


def _failed_on_loading(history: list[_Ended]) -> bool:
    """A damaged data file gives the same errors as a damaged save, but in the middle of training."""
    last = history[-1].outcome
    if any(one.outcome.failure == last.failure and one.progressed for one in history):
        return False
    # Start-up messages can look like steps, so with those it takes a repeat.
    return not last.stepped or _repeats(history)


def _may_be_its_files(state: RunState, history: list[_Ended], older: CheckpointEntry) -> bool:
    """An error that no rule knows, before any step, and that the job didn't have when it saved `older`."""
    outcome = history[-1].outcome
    tried = sum(
        bool(one.attempt.decision and one.attempt.decision.restore) for one in _since_progress(history)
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


def _left_behind(history: list[_Ended]) -> str | None:
    """The newest checkpoint before the steps back, while those have only met the same failure again."""
    for one in reversed(history):
        if one.counted and one.outcome.failure != history[-1].outcome.failure:
            break
        if one.attempt.decision and "newest" in one.attempt.decision.detail:
            return str(one.attempt.decision.detail["newest"])
        if one.progressed or one.outcome.stepped or one.saves > 1:
            break
    return None


def _newest(state: RunState, history: list[_Ended]) -> str:
    return _left_behind(history) or _restorable(state)[-1].id


def _restorable(state: RunState) -> list[CheckpointEntry]:
    return sorted(
        (one for one in state.checkpoints if not one.detail.get("bad")), key=lambda one: one.created
    )


def _older_checkpoint(state: RunState, history: list[_Ended]) -> CheckpointEntry | None:
    """The newest one from before this failure, and before any that an attempt has already failed on."""
    last = history[-1]
    stuck = _since_progress(history) or [last]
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


def _step_back(spec: Spec, checkpoint: CheckpointEntry, why: str, newest: str | None = None) -> Decision:
    """`newest` is the checkpoint to come back to if stepping back turns out not to help."""
    return Decision(
        "retry",
        f"{why}, so it steps back to checkpoint {checkpoint.id}",
        delay=spec.resume.delay,
        restore=checkpoint.id,
        detail={"created": checkpoint.created, **({"newest": newest} if newest else {})},
    )


def _wait_for_room(outcome: Outcome, delay: float) -> Decision:
    reason = "a full disk would only fail it again"
    return Decision("wait_for_room", reason, delay=delay, detail={"disk": outcome.detail.get("disk")})


def _backoff(spec: Spec, stalled: int, factor: float = 1) -> float:
    doubled = spec.resume.delay * factor * (1 << min(max(stalled - 1, 0), 30))
    return min(doubled, max(spec.resume.delay, _LONGEST_DELAY))


def _out_of_attempts(stalled: int) -> Decision:
    attempts = "1 attempt" if stalled == 1 else f"{stalled} attempts in a row"
    return _finish(f"{attempts} made no progress, which is all that `resume.max` allows")


def _finish(reason: str, *advice: str) -> Decision:
    return Decision("finish", reason, advice=advice)
