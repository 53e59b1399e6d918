"""Whether a run's failures follow one card, or come on any. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from contrun.store.outcome import Outcome
from contrun.store.state import Attempt

# A card is the first suspect for these. For the rest it is one of many, so it takes more to name it.
_LIKELY = ("gpu_fault", "host_restart", "gpu_kernel")
_POSSIBLE = ("nan", "collective", "session", "signal")


@dataclass(frozen=True)
class CardPattern:
    finding: str
    advice: str | None = None


def card_pattern(
    run: str, attempts: Sequence[Attempt], indices: Mapping[str, int], of_other_runs: Sequence[Attempt] = ()
) -> CardPattern | None:
    """`indices` names cards by number. Other runs count for a GPU fault, which doesn't depend on the job."""
    ended = _on_cards(attempts)
    latest = next((one for _, one in reversed(ended) if _kind(one) in _LIKELY + _POSSIBLE), None)
    if latest is None:
        return None
    kind = _kind(latest)
    mine = [(gpus, outcome) for gpus, outcome in ended if _kind(outcome) == kind]
    theirs = [gpus for gpus, outcome in _on_cards(of_other_runs) if _kind(outcome) == kind == "gpu_fault"]
    failures = [*(gpus for gpus, _ in mine), *theirs]
    times = f"{len(failures)} times" + (", counting your other runs" if theirs else "")
    common = set.intersection(*failures)
    if not common:
        finding = f"This failure came {times}, on different cards, so no one card is at fault."
        shared = "Have what the cards share checked: the power supply, the cooling and the driver."
        return CardPattern(finding, shared if kind == "gpu_fault" else None)
    names = ", ".join(f"GPU {indices[one]}" if one in indices else one[:12] for one in sorted(common))
    card = min(common)[:12]
    furthest = max(outcome.position or (0, 0) for _, outcome in mine)
    passed = any(
        not gpus & common and (outcome.cause == "completed" or (outcome.position or (0, 0)) > furthest)
        for gpus, outcome in ended
    )
    if passed and (len(failures) > 1 or kind in ("gpu_fault", "gpu_kernel")):
        often = f" ({times})" if len(failures) > 1 else ""
        return CardPattern(
            f"This failure came only on {names}{often}, and not on another: suspect that card.",
            None if latest.rule == "gpu_lost" else f"Keep runs off it: contrun gpus quarantine {card}",
        )
    if len(failures) > 1 and kind in _LIKELY:
        return CardPattern(
            f"This failure came {times}, always on {names}.",
            f"See whether another card does better: contrun resume {run} --set gpus.exclude={card}",
        )
    return None


def _on_cards(attempts: Sequence[Attempt]) -> list[tuple[set[str], Outcome]]:
    """Each ended attempt with the cards under suspicion: the one known to have failed, or else all it had."""
    ended = ((one, one.outcome) for one in attempts if one.gpus and one.outcome)
    return [({card} if (card := end.detail.get("gpu")) else set(one.gpus), end) for one, end in ended]


def _kind(outcome: Outcome) -> str:
    if outcome.rule in ("gpu_detached", "driver_mismatch"):
        return outcome.rule  # faults of the container and the driver, which say nothing of the card
    return outcome.cause if outcome.cause in _LIKELY + _POSSIBLE else outcome.rule
