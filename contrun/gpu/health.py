"""Tells a card's faults from an application's."""

from collections.abc import Iterable

from contrun.gpu.cards import Card, Xid

LOST = "it is lost from the bus, or needs a reset"

HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    62: "its microcontroller halted",
    64: "it failed to retire bad memory",
    74: "an NVLink error",
    79: "it fell off the bus",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "its firmware timed out",
    120: "a firmware error",
    140: "an unrecovered ECC error",
}
"""The others (13, 31, 43, 45, 68, 109 and so on) come of the application, or need no action."""


def fault(card: Card, xids: Iterable[Xid] = (), accepted_ecc: int = 0) -> str | None:
    """What is wrong with this card's hardware, if anything. A card that only gives no answer isn't sick."""
    for xid in xids:
        if xid.number in HARDWARE_XIDS and xid.uuid in (card.uuid, card.mig_parent):
            return f"{HARDWARE_XIDS[xid.number]}, Xid {xid.number}"
    if card.lost:
        return LOST
    if (card.ecc_errors or 0) > accepted_ecc:
        return f"{card.ecc_errors} uncorrected ECC error" + "s" * (card.ecc_errors != 1)
    return None
