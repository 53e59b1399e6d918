"""Tells a card's faults from an application's, by the action that NVIDIA's Xid catalogue gives for each."""

from collections.abc import Sequence
from dataclasses import dataclass

from contrun.gpu.cards import Card, Xid

_FATAL_XIDS = {
    48: "a double-bit ECC error",
    62: "its microcontroller halted",
    64: "it failed to retire bad memory",
    74: "an NVLink error",
    79: "it fell off the bus",
    95: "an uncontained ECC error",
    119: "its firmware timed out",
    120: "a firmware error",
    140: "an unrecovered ECC error",
}
# These call for a reset too, but may have struck another program or a link that the job doesn't use.
_RESET_XIDS = {
    46: "it stopped processing",
    109: "a context switch timed out",
    110: "a security fault",
    136: "a link failed to train",
    143: "it failed to initialise",
    151: "a key rotation error",
    155: "an NVLink error",
    156: "a part of it was retired",
    158: "a fatal timeout",
}
# Whether these do depends on a code that NVML's event leaves out, so the driver's own account decides.
_NVLINK5_XIDS = range(144, 151)
_CONTAINED_XID = 94


@dataclass(frozen=True)
class Fault:
    text: str
    fatal: bool = True  # no job on the card can be trusted; otherwise one that carries on is left to


LOST = Fault("it is lost from the bus, or needs a reset")


def _numbers(card: Card, xids: Sequence[Xid]) -> list[int]:
    return [xid.number for xid in xids if xid.uuid in (card.uuid, card.mig_parent)]


def contained(card: Card, xids: Sequence[Xid]) -> bool:
    """Whether the card's ECC errors cost only the process that met them, and left the card sound."""
    return card.needs_reset is False or _CONTAINED_XID in _numbers(card, xids)


def fault(card: Card, xids: Sequence[Xid] = (), accepted_ecc: int = 0) -> Fault | None:
    """What is wrong with this card's hardware, if anything. A card that only gives no answer isn't sick."""
    numbers = _numbers(card, xids)
    for number in numbers:
        if number in _FATAL_XIDS:
            return Fault(f"{_FATAL_XIDS[number]}, Xid {number}")
    if card.lost:
        return LOST
    if (card.ecc_errors or 0) > accepted_ecc and not contained(card, xids):
        return Fault(f"{card.ecc_errors} uncorrected ECC error" + "s" * (card.ecc_errors != 1))
    for number in numbers:
        if number in _RESET_XIDS or (number in _NVLINK5_XIDS and card.needs_reset is not False):
            return Fault(f"{_RESET_XIDS.get(number, 'an NVLink error')}, Xid {number}", fatal=False)
    return Fault("its driver asks for a reset", fatal=False) if card.needs_reset else None
