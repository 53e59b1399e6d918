"""The journal must read back after a cut at any byte, and take new events afterwards."""

import json
import tempfile
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrun.store import journal
from contrun.store.journal import Journal
from contrun.store.state import RunState

OUTCOME = {"cause": "error", "summary": "exited with code 1"}


def life(texts):
    """The events of a run with an attempt for each text."""
    events = [{"event": "granted", "gpus": ["GPU-1"]}]
    for number, text in enumerate(texts, 1):
        events += [
            {"event": "state", "state": "starting", "reason": ""},
            {"event": "attempt", "number": number, "host": "h", "boot": "b", "gpus": ["GPU-1"]},
            {"event": "started", "number": number, "started": 1.0, "root": [7, 8, "b"]},
            {"event": "state", "state": "running", "reason": ""},
            {"event": "warning", "key": "k", "text": text},
            {"event": "checkpoint", "id": f"c{number}", "kind": "volume", "created": 2.0, "attempt": number},
            {
                "event": "ended",
                "number": number,
                "ended": 3,
                "seconds": 2,
                "exit_code": 1,
                "outcome": OUTCOME,
            },
            {"event": "cleared", "number": number, "kept": False},
            {"event": "decided", "number": number, "decision": {"action": "retry", "reason": text}},
            {"event": "state", "state": "retrying", "reason": text},
        ]
    return [{**event, "at": float(index)} for index, event in enumerate(events)]


def encoded(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def whole_before(events, cut):
    ends = accumulate(len(encoded([event])) for event in events)
    return [event for event, end in zip(events, ends, strict=True) if end - 1 <= cut]


@pytest.mark.slow
def test_every_cut_leaves_exactly_the_events_before_it():
    events = life(['a "quoted"\nline', '{"event": "state"}'])
    data = encoded(events)
    for cut in range(len(data) + 1):
        found = list(journal.parse(data[:cut]))
        assert found == whole_before(events, cut)
        assert len(RunState.replay(found).attempts) == sum(event["event"] == "attempt" for event in found)


@pytest.mark.slow
@settings(deadline=None, max_examples=60)
@given(st.lists(st.text(), min_size=1, max_size=3), st.floats(0, 1), st.integers(0, 5000))
def test_a_writer_goes_on_after_a_torn_or_nul_filled_tail(texts, share, nuls):
    events = life(texts)
    cut = int(len(encoded(events)) * share)
    later = {"event": "state", "state": "failed", "reason": "later", "at": 99.0}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "000001.jsonl").write_bytes(encoded(events)[:cut] + b"\0" * nuls)
        before = journal.read(folder)
        writer = Journal(folder)
        writer.append(later)
        writer.close()
        assert before == whole_before(events, cut)
        assert journal.read(folder) == [*before, later]
        assert RunState.replay(journal.read(folder)).state == "failed"


def test_a_closed_journal_keeps_no_reserve(tmp_path):
    writer = Journal(tmp_path)
    writer.append({"event": "one"})
    writer.reserve()
    (segment,) = tmp_path.iterdir()
    reserved = segment.stat().st_blocks
    writer.close()
    assert segment.stat().st_blocks < reserved
    assert journal.read(tmp_path) == [{"event": "one"}]


def test_a_new_segment_shuts_out_the_writer_of_the_old_one(tmp_path):
    def kinds():
        return [event["event"] for event in journal.read(tmp_path)]

    lost = Journal(tmp_path)
    lost.append({"event": "before"})
    taken_over = Journal(tmp_path, new_segment=True)
    lost.append({"event": "too late"})
    taken_over.append({"event": "after"})
    assert kinds() == ["before", "segment", "after"]
    assert lost.superseded()
    assert not taken_over.superseded()
    lost.close()
    taken_over.close()
