"""Jobs with random names, neighbours and endings: each finished file survives, in place or accounted for.

CONTRUN_TEST_SEEDS=500 tries more of them.
"""

import io
import os
import random
import subprocess
import zipfile
from contextlib import ExitStack

import pytest

from contrun.store import moves
from tests.checkpoint.saves import read
from tests.checkpoint.scripted import PLACES, UNLOADABLE, tick

WORDS = [
    "model",
    "optimizer",
    "last",
    "best",
    "epoch_3",
    "epoch_4",
    "checkpoint-5",
    "checkpoint-6",
    "checkpoint",
    "preds",
    "samples",
    "tmp",
    ".cache",
    "train",
    "state",
    "config",
    "7",
    "log",
    "embeddings_4",
    "données",
    "x",
]
SUFFIXES = (".pt", ".pt", ".ckpt", ".pkl", ".npz", ".log", ".txt", ".py", ".png", ".tmp", ".mdl", ".yaml", "")
ENDINGS = ("crash", "crash", "kill", "hang", "nan", "unloadable", "stop", "stop and go back")


def archive(text):
    """As PyTorch writes one, so that it can be told whether it is whole."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(zipfile.ZipInfo("archive/data.pkl"), text * 20)
    return data.getvalue()


def random_names(dice, count):
    folders = ["", "", *(f"{dice.choice(WORDS)}/" for _ in range(2))]
    names = []
    while len(names) < count:
        name = dice.choice(folders) + dice.choice(WORDS) + dice.choice(SUFFIXES)
        if name not in names and f"{name}/" not in folders:
            names.append(name)
    return names


class Story:
    """The seed fixes what the job and its neighbour do. `naming` fixes only what the files are called."""

    def __init__(self, job, where, seed, naming):
        self.job, self.shared, self.dice = job, where != "own", random.Random(seed)
        self.names = random_names(random.Random(naming), 8)
        self.own, self.theirs = self.names[:5], self.names[5:] if self.shared else []
        self.versions, self.torn, self.finished, self.step = 0, set(), set(), 0

    def write(self, name, whole=True):
        self.versions += 1
        data = archive(f"version {self.versions};")
        self.job.write({name: data if whole else data[:90]})
        if not whole:
            self.torn.add(data[:90])

    def train(self):
        for _ in range(self.dice.randint(1, 3)):
            for name in self.dice.sample(self.own, self.dice.randint(1, 3)):
                self.write(name)
            if self.theirs:
                self.write(self.dice.choice(self.theirs))
            if self.dice.random() < 0.3:
                (self.job.exp / self.dice.choice(self.own)).unlink(missing_ok=True)
            if self.dice.random() < 0.6:
                self.job.save({})
                self.job.show_a_finite_loss()

    def attempt(self):
        job, dice, ending = self.job, self.dice, self.dice.choice(ENDINGS)
        first, tears, neighbour_saves, which = (
            self.step,
            dice.random() < 0.4,
            dice.random() < 0.4,
            dice.random(),
        )
        if ending != "unloadable":
            self.train()
            self.step += 10
            if tears:
                self.write(dice.choice(self.own), whole=False)
        with ExitStack() as stack:
            held = []
            if self.theirs and neighbour_saves:
                self.write(held_name := dice.choice(self.theirs), whole=False)
                with (job.exp / held_name).open("ab") as file:
                    stack.callback(stack.enter_context(subprocess.Popen(["sleep", "60"], stdout=file)).kill)
                held = [held_name]
            before, number = job.files, len(job.state.attempts)
            self.end(ending, (first + 1, self.step))
            self.check(before, number, held, consent=False)
            if job.state.finished:
                later = {f"later-{number}/{self.names[0]}": archive(f"later {number}")} if self.shared else {}
                job.write(later)
                tick()
                listed, before = job.state.checkpoints, job.files
                back = listed[int(which * len(listed))].id if listed and ending != "stop" else None
                job.resume(back)
                self.check(before, number, [*held, *later], consent=bool(back))
        for name in held:  # the neighbour finishes its save
            self.write(name)
        if job.state.finished:  # it was left to the user, who mends the folder
            for name in (name for name, data in job.files.items() if data in self.torn):
                (job.exp / name).unlink()
            job.resume()

    def end(self, ending, steps):
        if ending == "unloadable":
            self.job.end(UNLOADABLE)
        elif ending == "kill":
            self.job.end(code=137, located=False, failure="kill")
        else:
            self.job.end({"crash": "error", "hang": "hang", "nan": "nan"}.get(ending, "stopped"), steps)

    def check(self, before, number, untouchable, consent):
        job, after = self.job, self.job.files
        journalled = {}
        for one in job.why.moved:
            if os.path.exists(one.to):
                with open(one.to, "rb") as file:
                    journalled[one.path.rpartition("exp/")[2], file.read()] = one
        for name, data in before.items():
            if after.get(name) == data:
                continue
            assert name not in untouchable
            move = journalled.get((name, data))
            assert move and move.reason, f"{name} has left its place, and the journal doesn't say why"
            if self.shared and not consent:
                assert data in self.torn and move.grounds == "format check", f"the sound {name} was moved"
        self.finished |= set(before.values()) - self.torn
        assert all(one.grounds for one in moves.moved_before(job.state, number + 1))

    def survivors(self, root):
        """Of the files that stood finished at the end of some attempt."""
        return self.finished & set(read(root).values())


# The first four cover each place, and a run without checkpoints.
SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.wide) for seed in range(4, 12))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("CONTRUN_TEST_SEEDS", 0))) or SEEDS)
def test_no_finished_file_is_lost_or_moved_without_a_reason_whatever_it_is_called(scripted, tmp_path, seed):
    where = PLACES[seed % 3]
    for naming in ("one", "another"):
        root = tmp_path / naming
        job = scripted(where, root=root, checkpoint=seed % 4 != 3, keep=9, max=9)
        story = Story(job, where, seed, f"{seed} {naming}")
        for _ in range(4):
            story.attempt()
        story.train()
        job.end("completed")
        assert job.state.state == "succeeded"
        assert story.survivors(root) == story.finished != set()
