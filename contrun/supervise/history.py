"""A run's ended attempts as the resume policy sees them: which made progress, and which repeat. Pure."""

from collections import Counter
from dataclasses import dataclass, replace

from contrun.spec.model import Spec
from contrun.store.outcome import Outcome
from contrun.store.state import Attempt, RunState

UNPROVEN = 20
"""How often likely progress is taken on trust, before a counter has to show a new best."""

_LONG = 1800


@dataclass(frozen=True)
class Ended:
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


def history_of(spec: Spec, state: RunState) -> list[Ended]:
    history: list[Ended] = []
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
        ended = Ended(attempt, outcome, progressed, saves[attempt.number])
        if progressed:
            trusted = 0
        elif trusted < UNPROVEN and _likely_progress(spec, ended, history):
            ended, trusted = replace(ended, progressed=True), trusted + 1
        if position is not None:
            best = max(best or position, position)
        history.append(ended)
    return history


def _likely_progress(spec: Spec, ended: Ended, earlier: list[Ended]) -> bool:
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


def since_progress(history: list[Ended]) -> list[Ended]:
    start = max((index + 1 for index, one in enumerate(history) if one.progressed), default=0)
    return history[start:]


def repeats(history: list[Ended]) -> bool:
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
