"""The fronts of all users' queues, which is how one user's sweep leaves turns to the others."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from contrun.base.machine import Process
from contrun.gpu.board import Board, Notice
from contrun.gpu.liveness import process_exists
from contrun.gpu.placement import Demand

FRONT = 8
"""How many differing requests of one queue are shown to the others."""

PASS_SECONDS = 10.0
"""How long free cards are kept for another user's dispatcher, which may be suspended."""

_REPOST_SECONDS = 300.0


@dataclass(frozen=True)
class Front:
    dispatcher: Process
    demands: tuple[Demand, ...]


class Turns:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._me = Process.current()
        self._offered: dict[str, float] = {}
        self._exchanged = 0.0

    def exchange(self, demands: Sequence[Demand], now: float) -> list[Notice[Front]]:
        """Show our front in place of the last, and return the others' that still count."""
        front = Front(self._me, tuple(demands[:FRONT]))
        posted, others = None, []
        for notice in self._board.read(Front):
            if notice.mine and notice.body.dispatcher == self._me:
                posted = notice
            elif notice.this_boot and process_exists(notice.body.dispatcher):
                others.append(notice)
            elif notice.mine:
                self._board.remove(notice.name)
        # The others pass over a front that let its turn go by, until it is posted again.
        away, self._exchanged = now - self._exchanged > PASS_SECONDS / 2, now
        if posted and not demands:
            self._board.remove(posted.name)
        elif demands and (
            posted is None or posted.body != front or away or now - posted.posted > _REPOST_SECONDS
        ):
            with suppress(OSError):
                self._board.post(front, replace=posted.name if posted else None)
        self._offered = {
            one.name: self._offered[one.name]
            for one in others
            if one.name in self._offered and not self._offered[one.name] < one.posted <= now
        }
        return [one for one in others if now - self._offered.get(one.name, now) < PASS_SECONDS]

    def note_offers(self, others: Sequence[Notice[Front]], offered: Collection[Demand], now: float) -> None:
        """Time the fronts that could start now. One that lets its turn pass is ignored."""
        for notice in others:
            if any(demand in offered for demand in notice.body.demands[:FRONT]):
                self._offered.setdefault(notice.name, now)
            else:
                self._offered.pop(notice.name, None)
