"""Placement on its own, and then many dispatchers' worth of it over time."""

import os

from hypothesis import given, settings
from hypothesis import strategies as st

from contrun.gpu.placement import Demand, Slot, in_turn, place

CARDS = tuple("abcd")
FREE, TAKEN, BLOCKED = Slot(), Slot(taken=True), Slot(taken=True, blocked=True)
SAMPLE = settings(
    deadline=None,
    database=None,
    derandomize=True,
    max_examples=300 if os.environ.get("CONTRUN_TEST_WIDE") else 50,
)


def demand(run, count=1, pool=CARDS, since=0.0, **more):
    return Demand(run, run, count, tuple(pool), since, **more)


def granted(slots, *demands):
    placements = place(dict(zip(CARDS, slots, strict=False)), demands)
    return {one.demand.run: "".join(one.cards) for one in placements if one.cards}


def test_a_large_request_keeps_the_cards_that_come_free():
    assert granted([TAKEN, FREE, FREE, FREE], demand("large", 4), demand("small")) == {}


def test_it_keeps_only_the_cards_that_it_can_use():
    assert granted([TAKEN, FREE, FREE], demand("pair", 2, "ab"), demand("small")) == {"small": "c"}


def test_it_keeps_none_while_a_stranger_or_a_fault_stands_in_its_way():
    assert granted([BLOCKED, FREE, FREE, FREE], demand("large", 4), demand("small")) == {"small": "b"}


def test_sharing_fills_the_fullest_card_that_has_room():
    slots = [FREE, Slot(True, room=8), Slot(True, room=4), Slot(True, room=2)]
    assert granted(slots, demand("shares", share=3)) == {"shares": "c"}
    assert granted(slots, demand("shares", share=3, favoured=1)) == {"shares": "a"}
    assert granted(slots[1:], demand("alone")) == {}


def test_users_take_turns_and_each_keeps_its_own_order():
    one = [demand("urgent", since=5), demand("old", since=1)]
    other = [demand("first", since=3), demand("second", since=7)]
    assert [one.run for one in in_turn([one, other])] == ["first", "urgent", "old", "second"]
    assert in_turn([other, one]) == in_turn([one, other])


@st.composite
def shapes(draw):
    pool = draw(st.lists(st.sampled_from(CARDS), min_size=1, unique=True))
    share = draw(st.none() | st.integers(1, 10))
    return {"count": draw(st.integers(1, len(pool))), "pool": pool, "share": share}


@SAMPLE
@given(
    st.lists(st.builds(Slot, st.booleans(), st.integers(0, 10), st.booleans()), min_size=4, max_size=4),
    st.lists(shapes(), max_size=8),
)
def test_no_card_is_granted_twice_and_a_run_gets_all_or_none(slots, wanted):
    slots = dict(zip(CARDS, slots, strict=True))
    placements = list(place(slots, [demand(str(number), **shape) for number, shape in enumerate(wanted)]))
    cards = [card for one in placements for card in one.cards]
    assert len(cards) == len(set(cards))
    for one in placements:
        assert len(one.cards) in (0, one.demand.count)
        for card in one.cards:
            slot = slots[card]
            assert card in one.demand.pool and not slot.blocked
            assert not slot.taken or one.demand.share <= slot.room


@SAMPLE
@given(shapes(), st.lists(shapes(), min_size=1, max_size=5), st.integers(0, 9), st.randoms())
def test_nobody_starves_under_endless_sweeps_and_no_card_is_overfilled(victim, sweeps, arrives, random):
    """Each sweep is another user's, and always has one more run. A job lasts at most `longest` ticks."""
    longest, jobs = 4, []
    fronts = [demand(f"sweep{number}", **shape) for number, shape in enumerate(sweeps)]
    for now in range(1, arrives + (len(sweeps) + 1) * longest + 3):
        jobs = [job for job in jobs if job[0] > now]
        if now == arrives + 1:
            fronts.append(demand("victim", since=now, **victim))
        while True:
            slots = {}
            for card in CARDS:
                shares = [share for _, cards, share in jobs if card in cards]
                assert len(shares) <= 1 or sum(shares) <= 10
                slots[card] = Slot(bool(shares), 0 if None in shares else 10 - sum(shares))
            started = next((one for one in place(slots, in_turn([[f] for f in fronts])) if one.cards), None)
            if started is None:
                break
            run = started.demand
            if run.run == "victim":
                return
            jobs.append((now + random.randint(1, longest), started.cards, run.share))
            fronts[fronts.index(run)] = demand(run.run, run.count, run.pool, now + 0.5, share=run.share)
    raise AssertionError("the run never started")
