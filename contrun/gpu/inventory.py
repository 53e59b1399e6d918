"""What `contrun gpus` shows and changes."""

from collections.abc import Sequence
from typing import Any

from contrun.base.records import to_data
from contrun.base.units import format_size, format_time
from contrun.errors import ContrunError
from contrun.gpu import probe
from contrun.gpu.cards import Card, Reading
from contrun.gpu.eligibility import check_references
from contrun.gpu.leases import Leases, default_folder
from contrun.gpu.occupancy import Holder, Occupancy, survey, user_name
from contrun.gpu.quarantine import Quarantines, identify

HEADER = ("GPU", "NAME", "MEMORY", "USE", "TEMP", "POWER", "MODE", "HEALTH", "HELD BY")


def _read(quarantines: Quarantines) -> Reading:
    reading = probe.read()
    if reading.error:
        raise ContrunError(reading.error.message, reading.error.fix)
    return identify(reading, quarantines.active())


def look() -> list[Occupancy]:
    quarantines = Quarantines(default_folder())
    reading = _read(quarantines)
    return survey(reading, Leases(default_folder()).live(), quarantines.active(), quarantines.faults(reading))


def _find(reference: str, reading: Reading) -> Card:
    check_references([reference], reading)
    card = next((card for card in reading.cards if card.matches(reference)), None)
    if card is None or not card.identified:
        raise ContrunError(
            f"GPU {reference} can't be identified, as a card doesn't answer",
            "no run is given such a card; try again once `nvidia-smi` shows it",
        )
    return card


def quarantine(reference: str, reason: str) -> list[str]:
    """Keep a card from all new attempts, and return what to tell the user."""
    quarantines = Quarantines(default_folder())
    reading = _read(quarantines)
    card = _find(reference, reading)
    if any(one.body.uuid == card.uuid for one in quarantines.active()):
        return [f"GPU {card.label} is quarantined already"]
    quarantines.impose(card, reading, reason)
    leases = Leases(default_folder()).live()
    return [
        f"GPU {card.label} ({card.uuid}) is quarantined for every user",
        *(
            f"{holder} is left running on it"
            for one in survey(reading, leases)
            for holder in one.holders
            if card.uuid in (one.card.uuid, one.card.mig_parent)
        ),
    ]


def release(reference: str) -> list[str]:
    """Put a card back in service, and return what to tell the user."""
    quarantines = Quarantines(default_folder())
    reading = _read(quarantines)
    card = _find(reference, reading)
    sick = {one.body.uuid for one in quarantines.active()} | quarantines.faults(reading).keys()
    if card.uuid not in sick and card.mig_parent in sick:
        card = _find(card.mig_parent or "", reading)
    if card.uuid not in sick:
        return [f"GPU {card.label} is not quarantined"]
    if card.lost:
        raise ContrunError(
            f"GPU {card.label} is still lost",
            "check its power and seating, reboot the machine, and release it then",
        )
    if card.needs_reset:
        raise ContrunError(
            f"the driver still asks for a reset of GPU {card.label}",
            f"have an administrator run `sudo nvidia-smi --gpu-reset -i {card.index}` or reboot, "
            "and release it then",
        )
    quarantines.release(card)
    return [f"GPU {card.label} ({card.uuid}) is back in service"]


def _figure(value: float | None, unit: str) -> str:
    return "-" if value is None else f"{value:.0f}{unit}"


def _holder_text(holder: Holder) -> str:
    return str(holder) + (f" {format_size(holder.memory)}" if holder.memory else "")


def rows(cards: Sequence[Occupancy]) -> list[list[str]]:
    """A row for each card under HEADER, and one more for each further holder."""
    found = []
    for one in cards:
        card = one.card
        memory = f"{format_size(card.memory_used or 0)} / {format_size(card.memory_total or 0)}"
        limit = f" / {card.power_limit:.0f}W" if card.power is not None and card.power_limit else ""
        throttled = [reason for reason in card.throttle if reason != "power"]  # a busy card meets its cap
        first, *more = list(map(_holder_text, one.holders)) or ["(its slices)" if card.mig else "-"]
        found.append(
            [
                card.label,
                card.name or "-",
                memory if card.memory_total else "-",
                _figure(card.utilisation, "%"),
                _figure(card.temperature, "C"),
                _figure(card.power, "W") + limit,
                card.compute_mode or "-",
                one.health + (f" (throttled: {', '.join(throttled)})" if throttled else ""),
                first,
            ]
        )
        found += [[""] * (len(HEADER) - 1) + [holder] for holder in more]
    return found


def notes(cards: Sequence[Occupancy]) -> list[str]:
    """What doesn't fit in the table: why a card is out of use, and the UUID by which to ask for a slice."""
    sick = {one.card.uuid for one in cards if one.problem}
    found = [str(one) for one in cards if one.problem and one.card.mig_parent not in sick]
    return found + [f"GPU {one.card.label} is {one.card.uuid}" for one in cards if one.card.mig_parent]


def describe(one: Occupancy) -> dict[str, Any]:
    """One card for `--json`. Sizes are in bytes, and what NVML didn't tell is null."""
    card = to_data(one.card)
    for private in ("processes", "lost", "unresponsive"):
        del card[private]
    notice = one.quarantine
    return {
        **card,
        "health": one.health,
        "fault": one.fault,
        "quarantine": notice
        and {
            "reason": notice.body.reason,
            "user": user_name(notice.uid),
            "run": notice.body.run,
            "since": format_time(min(notice.body.since, 1 << 36)),
        },
        "holders": [
            {
                "run": holder.lease and holder.lease.run,
                "name": holder.lease.name if holder.lease else holder.command,
                "user": holder.user,
                "pid": holder.pid,
                "memory": holder.memory,
                "shared": bool(holder.lease and holder.lease.share),
            }
            for holder in one.holders
        ],
    }
