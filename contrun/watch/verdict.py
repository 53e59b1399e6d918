"""The watchdog's decision, as a pure function of how long each kind of stillness has lasted."""

from dataclasses import dataclass

from contrun.spec.model import Watchdog
from contrun.watch.evidence import Tier

_PATIENCES: dict[Tier, int] = {"blocked": 1, "collective": 5, "waiting": 8}
_PACES = 5
_BUSY_PATIENCES = 5

NAN_REPORTS = 3  # the fewest NaN losses in a row that can end an attempt
_MANY_NAN_REPORTS = 10


@dataclass(frozen=True)
class Spells:
    """Watched seconds so far in each state, all without progress. 0 if the job is not in that state."""

    quiet: float = 0  # no progress, busy or not
    waiting: float = 0  # no activity either
    blocked: float = 0  # and nothing in the job could wake it
    collective: float = 0  # GPUs spinning without work, stacks fixed


@dataclass
class Pace:
    """The longest spell of each kind that a run came out of, over all its attempts."""

    quiet: float = 0
    waiting: float = 0
    blocked: float = 0
    collective: float = 0
    nan: float = 0


@dataclass(frozen=True)
class Verdict:
    tier: Tier | None  # None for a job that is quiet but busy
    hang: bool  # False is only a warning
    lasted: float
    threshold: float


def threshold(tier: Tier, pace: Pace, settings: Watchdog) -> float:
    if tier == "silence":
        return settings.silence or float("inf")
    longest: float = getattr(pace, tier)
    return max(_PATIENCES[tier] * settings.patience, _PACES * longest)


def judge(spells: Spells, pace: Pace, settings: Watchdog, *, paced: bool, ports: bool) -> Verdict | None:
    """None while all is well. `paced`: this attempt has shown a loop of work, so its start-up is over."""
    tiers: tuple[tuple[Tier, float, bool], ...] = (
        ("blocked", spells.blocked, True),
        ("collective", spells.collective, True),
        ("waiting", spells.waiting, paced and not ports),
        ("silence", spells.quiet, True),
    )
    passed = [
        Verdict(tier, hang, lasted, limit)
        for tier, lasted, hang in tiers
        if lasted >= (limit := threshold(tier, pace, settings))
    ]
    if passed:
        return max(passed, key=lambda verdict: verdict.hang)
    limit = max(_BUSY_PATIENCES * settings.patience, 2 * pace.quiet)
    return Verdict(None, False, spells.quiet, limit) if spells.quiet >= limit else None


def nan_is_sustained(reports: int, seconds: float, pace: Pace, settings: Watchdog) -> bool:
    """Mixed precision overflows for some steps and recovers, so a streak needs both length and time."""
    patiences = 1 if reports >= _MANY_NAN_REPORTS else _PATIENCES["waiting"]
    return reports >= NAN_REPORTS and seconds >= max(patiences * settings.patience, _PACES * pace.nan)
