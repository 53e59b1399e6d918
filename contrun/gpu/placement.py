"""Which waiting run gets which cards. Pure: the machine and the queue come in as data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Slot:
    """A card, as far as placement cares."""

    taken: bool = False  # by a lease or a stranger's process
    room: int = 0  # memory left for runs that share, if all who have taken it share too
    blocked: bool = False  # by something that the queue doesn't control: a fault, or a stranger


@dataclass(frozen=True)
class Demand:
    """A run at the front of its user's queue. Other users see these, and leave it its turn."""

    run: str
    name: str
    count: int
    pool: tuple[str, ...]  # the cards that would do, best first
    since: float  # time.monotonic() at which it came to the front
    share: int | None = None  # the memory that it needs on each card, if it shares
    favoured: int = 0  # how many at the start of `pool` are better than packing onto a later one


@dataclass(frozen=True)
class Placement:
    demand: Demand
    cards: tuple[str, ...] = ()  # all that it asked for, or none
    kept_for: Mapping[str, Demand] = field(default_factory=dict)  # cards of its pool left to those ahead


def in_turn(queues: Sequence[Sequence[Demand]]) -> list[Demand]:
    """Several users' queues as one: each keeps its order, and whoever has waited longest goes first."""
    keyed = []
    for queue in queues:
        since = 0.0
        for position, demand in enumerate(queue):
            since = max(since, demand.since)
            keyed.append(((since, queue[0].run, position), demand))
    return [demand for _, demand in sorted(keyed, key=lambda pair: pair[0])]


def place(slots: Mapping[str, Slot], demands: Sequence[Demand]) -> Iterator[Placement]:
    """Each demand's outcome, in order.

    One that must wait closes its pool to those behind it, so that small runs can't starve a large one.
    It doesn't if it would still wait after every lease had ended: the cards would idle for nothing.
    """
    closed: dict[str, Demand] = {}
    for demand in demands:
        pool = [uuid for uuid in dict.fromkeys(demand.pool) if uuid in slots and not slots[uuid].blocked]
        kept_for = {uuid: closed[uuid] for uuid in pool if uuid in closed}
        free = [uuid for uuid in pool if uuid not in closed and _fits(slots[uuid], demand)]
        if len(free) >= demand.count:
            cards = tuple(_packed(free, slots, demand)[: demand.count])
            closed.update(dict.fromkeys(cards, demand))
            yield Placement(demand, cards)
        else:
            if len(pool) >= demand.count:
                closed = {**dict.fromkeys(pool, demand), **closed}
            yield Placement(demand, (), kept_for)


def _fits(slot: Slot, demand: Demand) -> bool:
    return not slot.taken or (demand.share is not None and slot.room >= max(demand.share, 1))


def _packed(free: list[str], slots: Mapping[str, Slot], demand: Demand) -> list[str]:
    """Cards that are shared already come first, the fullest leading, which leaves whole ones to others."""
    favoured = demand.pool[: demand.favoured]
    return sorted(free, key=lambda uuid: (uuid not in favoured, not slots[uuid].taken, slots[uuid].room))
