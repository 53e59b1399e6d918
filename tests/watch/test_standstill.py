"""What output says beyond being new: whether the job gets on, and whether it trains more than once."""

import pytest

from contrun.watch.evidence import Frame, JobProcess, Thread
from contrun.watch.observed import Observed
from contrun.watch.output.follower import Output
from contrun.watch.stacks.libraries import runs_a_search

STEPS = [f"step {step}/9 loss 0.5" for step in range(1, 5)]


def fed(lines):
    output = Output(Observed())
    for second, line in enumerate(lines):
        output.take_headway()
        output.feed(f"{line}\n".encode(), second)
    return output


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (STEPS, "sure"),
        ([*STEPS, "up 5s", "up 7s"], None),
        ([*STEPS, "buffer 0/64, up 5s", "buffer 0/64, up 7s"], None),
        ([*STEPS, "validation 1/50", "validation 2/50"], "sure"),
        ([*STEPS, "step 9/9 loss 0.1", "wrote sample 1", "wrote sample 2"], "maybe"),
        (["scored file 1", "scored file 2"], "maybe"),
        (["attempt 69, retrying", "attempt 70, retrying"], None),
    ],
)
def test_new_output_is_not_always_headway(lines, expected):
    assert fed(lines).take_headway() == expected


def bars(total=4, loss=""):
    return [f"50%|##| {step}/{total} [00:01<00:01, 2it/s{loss}]" for step in range(1, total + 1)]


@pytest.mark.parametrize(
    ("lines", "several"),
    [
        (STEPS, False),
        (STEPS * 2, True),
        (["step 1 loss 1", "step 2 loss 1"] * 2 + ["step 3 loss 1"], False),  # two ranks
        (["epoch 1", *STEPS, "epoch 2", *STEPS], False),
        ([*STEPS, "epoch 1 done", *STEPS, "epoch 2 done", *STEPS], False),
        ([f"epoch {epoch} {line}" for epoch in (1, 2) for line in STEPS], False),
        ([f"epoch {epoch}/2 loss 0.5" for epoch in (1, 2, 1)], True),
        ([*STEPS, "step 1/9 accuracy 0.5"], False),
        (["epoch 1", *bars(loss=", loss=0.5"), *bars(3), "epoch 2", *bars(loss=", loss=0.5")], False),
        (["Trial 0: lr 10", *STEPS], True),
        (["== fold 1/5 ==", *STEPS], True),
        (["fold 0, seed 42", *STEPS], False),
    ],
)
def test_several_trainings(lines, several):
    assert fed(lines).observed.several_trainings == several


@pytest.mark.parametrize("own", [False, True])
def test_a_search_library_in_a_stack_means_several_trainings(own):
    frame = Frame("optimize", "/env/optuna/study/study.py", 1, own)
    assert runs_a_search([JobProcess(7, threads=(Thread(7, frames=(frame,)),))]) != own
