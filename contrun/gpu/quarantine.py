"""Cards that no run of any user is given until somebody releases them."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from contrun.gpu.board import Board, Notice
from contrun.gpu.cards import Card, Reading
from contrun.gpu.health import Fault, contained, fault


@dataclass(frozen=True)
class Quarantine:
    uuid: str
    index: int
    reason: str
    since: float  # seconds since the epoch
    name: str = ""  # the card's, as a lost one can't tell it
    slices: tuple[str, ...] = ()
    run: str | None = None  # the run that met the fault

    @property
    def covers(self) -> tuple[str, ...]:
        return (self.uuid, *self.slices)


@dataclass(frozen=True)
class Release:
    """Lifts quarantines that other users posted, whose files can't be removed."""

    uuid: str
    lifts: tuple[str, ...] = ()
    ecc_errors: int = 0  # the count stays up until the driver reloads, so only more than these are news


class Quarantines:
    def __init__(self, folder: Path) -> None:
        self._board = Board(folder)

    def active(self) -> list[Notice[Quarantine]]:
        notices = self._board.read(Quarantine)
        if not notices:
            return []
        lifted = {name for release in self._board.read(Release) for name in release.body.lifts}
        return sorted((one for one in notices if one.name not in lifted), key=lambda one: one.body.since)

    def impose(self, card: Card, reading: Reading, reason: str, run: str | None = None) -> None:
        if not any(one.body.uuid == card.uuid for one in self.active()):
            slices = tuple(one.uuid for one in reading.cards if one.mig_parent == card.uuid)
            entry = Quarantine(card.uuid, card.index, reason, time.time(), card.name, slices, run)
            self._board.post(entry, sync=True)

    def release(self, card: Card) -> None:
        notices = [one for one in self._board.read(Quarantine) if one.body.uuid == card.uuid]
        earlier = [one for one in self._board.read(Release) if one.mine and one.body.uuid == card.uuid]
        lifts = tuple(one.name for one in notices if not one.mine)
        self._board.post(Release(card.uuid, lifts, card.ecc_errors or 0), sync=True)
        for name in [one.name for one in notices if one.mine] + [one.name for one in earlier]:
            self._board.remove(name)

    def faults(self, reading: Reading) -> dict[str, Fault]:
        """The sick among a reading's whole cards, leaving out what was known when a card was released."""
        whole = (card for card in reading.cards if not card.mig_parent)
        suspects = [card for card in whole if card.ecc_errors or fault(card, reading.xids)]
        releases = [one for one in self._board.read(Release) if one.this_boot] if suspects else []
        found = {}
        for card in suspects:
            own = [one for one in releases if one.body.uuid == card.uuid]
            last = max(own, key=lambda one: one.posted, default=None)
            released = last.posted if last and last.posted <= time.monotonic() else 0
            if reading.taken < released:
                continue
            xids = [xid for xid in reading.xids if xid.at >= released]
            accepted = last.body.ecc_errors if last else 0
            if sick := fault(card, xids, accepted):
                found[card.uuid] = sick
            elif card.needs_reset is None and (card.ecc_errors or 0) > accepted and contained(card, xids):
                # Only those who were listening heard the Xid. Everybody else will see just the count.
                with suppress(OSError):
                    self._board.post(Release(card.uuid, ecc_errors=card.ecc_errors or 0))
        return found


def identify(reading: Reading, quarantines: list[Notice[Quarantine]]) -> Reading:
    """The reading with lost cards given back their UUIDs, and those that left the list put back in it."""
    cards = list(reading.cards)
    for notice in quarantines:
        entry = notice.body
        listed = any(card.uuid == entry.uuid for card in cards)
        if listed or reading.error or not notice.this_boot or not entry.uuid.startswith("GPU-"):
            continue
        nameless = next((card for card in cards if card.index == entry.index and not card.identified), None)
        if nameless:
            cards[cards.index(nameless)] = replace(nameless, uuid=entry.uuid, name=entry.name)
        else:
            cards.append(Card(entry.uuid, entry.index, entry.name, lost=True))
    return replace(reading, cards=tuple(cards))
