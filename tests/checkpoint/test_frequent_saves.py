"""Jobs that save again before their last save has settled."""

import itertools
import random

import pytest

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Entry
from contrun.checkpoint.capture import between_saves
from contrun.checkpoint.capture.snapshot import Draft, NotYet
from contrun.checkpoint.saves.readiness import Settling
from contrun.checkpoint.saves.rhythm import Rhythm
from tests.checkpoint.saves import read, tree_at, write
from tests.checkpoint.steering import listed, restored, start, take, warned

SETTLE = 2


def in_place(*names):
    return lambda step: [(act, name) for name in names for act in ("empty", "append", "append")]


def renamed(*names):
    return lambda step: [(act, name) for name in names for act in ("draft", "rename")]


def rotated(*patterns):
    def save(step):
        old = [("remove", one.format(step - 2)) for one in patterns if step > 2]
        return in_place(*(one.format(step) for one in patterns))(step) + old

    return save


def with_an_occasional_copy(step):
    return in_place("last.pt", *[f"epoch-{step}.pt"] * (step % 4 == 0))(step)


STYLES = {
    "in place": in_place("model.dat"),
    "renamed": renamed("state.json"),
    "plain name": in_place("q.json"),
    "pair": in_place("model.pt", "optimizer.pt", "step.txt"),
    "with its history": in_place("model.pt", "history.pkl"),
    "parts": lambda step: renamed("model.json")(step) + in_place("weights.part0", "weights.part1")(step),
    "renamed shards": renamed("rank0.pt", "rank1.pt", "rank2.pt"),
    "rotated": rotated("model-{}.pt", "optim-{}.pt"),
    "rotated, plain name": rotated("q_{}.pkl"),
    "rotated folders": rotated("checkpoint-{}/shard0.bin", "checkpoint-{}/shard1.bin"),
    "occasional copy": with_an_occasional_copy,
}


def history(save, inside, between):
    """(when, the files from then on, whether a save has just been finished), with a busy status file."""
    files, now, inodes = {}, 0.0, itertools.count(1)
    for step in itertools.count(1):
        acts = save(step)
        for count, (act, name) in enumerate(acts, 1):
            path, stamp = f"/job/exp/{name}", int(now * 1e9) | 1
            old = files.pop(f"{path}.tmp" if act == "rename" else path, None) if act != "draft" else None
            size = 0 if act == "empty" else 100 + (old.size if old and act == "append" else 0)
            if act != "remove":
                entry = Entry("file", size, 0, stamp, stamp, old.inode if old else next(inodes))
                files[f"{path}.tmp" if act == "draft" else path] = entry
            yield now, dict(files), count == len(acts)
            now += between() if count == len(acts) else inside(act)


def verdicts(save, inside, between, look=lambda: 0.005, status=False):
    """For each moment that was offered: whether it was between two saves, and the files called whole."""
    events = history(save, inside, between)
    state, coming, now, rhythm, before, began = next(events), next(events), 1.0, None, {}, {}
    while now < 1 + 4 * SETTLE:
        while coming[0] <= now:
            state, coming = coming, next(events)
            began |= {path: state[0] for path, one in state[1].items() if not one.size}
        files = state[1] | ({"/job/exp/status": Entry("file", 5, 0, 0, int(now * 30), 0)} if status else {})
        appended = {
            path
            for path, one in files.items()
            if path in before
            and one.size > before[path].size
            and began.get(path, 0) <= before[path].changed / 1e9
        }
        rhythm, before = rhythm or Rhythm(SETTLE, files, now), files
        rhythm.look(files, appended, now, now)
        if whole := rhythm.between_saves():
            yield state[2], whole
            now += 0.01
        now += look()


@pytest.mark.parametrize("style", STYLES)
def test_a_moment_between_saves_is_found_beside_a_status_file(style):
    between, whole = next(verdicts(STYLES[style], lambda _: 0.008, lambda: 0.3, status=True))
    assert between and "/job/exp/status" not in whole
    assert len(whole) == {"pair": 3, "parts": 3, "with its history": 2}.get(style, len(whole))


@pytest.mark.parametrize("seeds", [1, pytest.param(25, marks=pytest.mark.wide)])
@pytest.mark.parametrize("style", [name for name in STYLES if name != "renamed"])
def test_a_stall_of_the_job_or_of_contrun_never_passes_for_a_rest(style, seeds):
    for dice in map(random.Random, range(seeds)):

        def stalling(usual, chance, dice=dice):
            return lambda *_: usual + (dice.random() < chance) * dice.uniform(0, 0.4)

        found = list(verdicts(STYLES[style], stalling(0.003, 0.02), stalling(0.2, 0.1), stalling(0.02, 0.02)))
        assert found and all(between for between, _ in found)


@pytest.mark.parametrize(
    "save",
    [
        renamed("model.pt", "optimizer.pt"),
        renamed("rank0.pt", "rank1.pt"),
        lambda step: renamed(f"checkpoint-{step}/shard0.bin", f"checkpoint-{step}/shard1.bin")(step),
        lambda step: renamed(f"checkpoint-1/shard{step}.bin")(step),
        lambda step: renamed(f"model-{step:05}-of-00900.safetensors")(step),
        lambda step: [("empty" if step == 1 else "append", "model.h5")],
    ],
    ids=["pair", "shards", "numbered shards", "one long save", "one long flat save", "one growing file"],
)
def test_evenly_spaced_writes_show_no_moment_between_saves(save):
    assert not list(verdicts(save, lambda act: 0.2 if act == "rename" else 0.001, lambda: 0.2, lambda: 0.02))


def test_one_renamed_file_needs_no_rest_but_one_that_is_overwritten_does():
    assert next(verdicts(STYLES["renamed"], lambda _: 0.001, lambda: 0.001))[1] == {"/job/exp/state.json"}
    assert not list(verdicts(STYLES["in place"], lambda _: 0.001, lambda: 0.001, lambda: 0.05))


def test_a_moment_outlasts_a_rename_and_a_removal_but_not_an_overwrite(tmp_path):
    exp, tree = tmp_path / "work/exp", tree_at(tmp_path / "work")

    def fill(name, meanwhile):
        write(exp, {"model.dat": "1", "optim.dat": "1"})
        listing = tree.scan()
        with between_saves.holding(tree, listing, listing.keys() - {"/job/exp"}) as moment:
            meanwhile()
            Draft(tmp_path / name, tree, None, Keepalive()).fill_at(moment, Settling(10), lambda _: ())
        return read(tmp_path / name / "files/job/exp")

    def rotate():
        write(exp, {"new": "22"})
        (exp / "new").rename(exp / "model.dat")
        (exp / "optim.dat").unlink()

    assert fill("c1", rotate) == {"model.dat": b"1", "optim.dat": b"1"}
    with pytest.raises(NotYet, match="keeps changing"):
        fill("c2", lambda: write(exp, {"model.dat": "22"}))


# Every file of a save holds its step twice, written in two parts.
SAVING = """mkdir exp; cd exp; echo attempt 1
put() { echo $step > $1; sleep 0.002; echo $step >> $1; }
for step in $(seq 100000); do %s; done"""
REAL = {
    "pair": ("put model.dat; put optim.dat; put step; sleep 0.2", 3),
    "in place": ("put agent; sleep 0.2", 1),
    "renamed": ("put state.tmp; mv state.tmp state.dat", 1),
    "rotated": ("put model-$step.dat; put optim-$step.dat; rm -f *-$((step - 1)).dat; sleep 0.2", 2),
    "folders": (
        "mkdir step-$step; put step-$step/a; put step-$step/b; rm -rf step-$((step - 1)); sleep 0.2",
        2,
    ),
}


@pytest.mark.parametrize(
    "style", ["pair", *(pytest.param(one, marks=pytest.mark.wide) for one in [*REAL][1:])]
)
def test_a_job_that_saves_often_gets_whole_checkpoints(host_contrun, style):
    contrun, (save, count) = host_contrun, REAL[style]
    run, _ = start(contrun, {"every": "2s", "keep": 100}, command=SAVING % save)
    contrun.wait_for(run, lambda record: len(record["checkpoints"]) > 1, "a second checkpoint")
    for checkpoint in listed(contrun, run):
        files = restored(contrun, run, checkpoint)
        steps = b"".join(files.values()).split()
        assert len(files) == count and steps == steps[:1] * 2 * count


@pytest.mark.wide
def test_a_request_is_served_between_saves_in_a_container(contrun):
    run, _ = start(contrun, {"every": "1h"}, command=SAVING % REAL["pair"][0])
    assert len(set(restored(contrun, run, take(contrun, run)).values())) == 1


@pytest.mark.wide
def test_a_job_that_never_rests_is_told_so(host_contrun):
    save = "echo $step > model.dat; sleep 0.1; echo $step > optim.dat; sleep 0.1"
    run, _ = start(host_contrun, command=SAVING % save)
    assert "save less often" in warned(host_contrun, run, "keeps changing")
    assert listed(host_contrun, run) == {}
    host_contrun("stop", run)
    assert "may have caught a save halfway" in host_contrun("checkpoints", run).stdout
