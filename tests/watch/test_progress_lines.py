import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrun.watch.observed import Observed
from contrun.watch.output.follower import Output
from contrun.watch.output.progress import read_line
from contrun.watch.output.repeats import Repeats, plain

# line, then step, total, epoch, loss
LINES = [
    ("14/25", 14, 25, None, None),
    ("step 100 loss 0.3", 100, None, None, 0.3),
    ("iteration 14/25  d_loss 0.511  g_loss 1.2", 14, 25, None, 0.511),
    ("Epoch 3/10", None, None, 3, None),
    ("  32/1875 [>.....] - ETA: 3s - loss: 0.3120 - acc: 0.9", 32, 1875, None, 0.312),
    ("1875/1875 - 3s - loss: 0.2 - val_loss: 0.9 - 3s/epoch - 2ms/step", 1875, 1875, None, 0.2),
    ("\x1b[1m9/9\x1b[0m \x1b[32m━━━━\x1b[0m 0s 2ms/step - accuracy: 0.5 - loss: 1.5e-02", 9, 9, None, 0.015),
    ("    7/Unknown - 1s 9ms/step - loss: 2.0", 7, None, None, 2.0),
    (" 45%|████      | 45/100 [00:04<00:05, 10.1it/s, loss=0.3]", 45, 100, None, 0.3),
    ("45it [00:04, 10.1it/s]", 45, None, None, None),
    ("Epoch 3:  45%|██| 45/100 [00:04<00:05, 9it/s, v_num=0, train_loss_step=0.3]", 45, 100, 3, 0.3),
    ("{'loss': 0.3, 'grad_norm': nan, 'learning_rate': 5e-05, 'epoch': 1.5}", None, None, 1, 0.3),
    ("{'loss': '0.25', 'epoch': '2'}", None, None, 2, 0.25),
    ('{"step": 12, "train/loss": 4.5}', 12, None, None, 4.5),
    (
        "2018-01-01 10:00:00,123 [train.py:529 - train - INFO ] Iter: 14/99    Epoch: 0.53/4.0",
        14,
        99,
        0,
        None,
    ),
    ("steps/train_mono.sh: Pass 14", 14, None, None, None),
    ("ITERATION 03: TRAIN AVG.LOSS 1.2345, (lrate0.008), CROSSVAL AVG.LOSS 1.4", 3, None, None, 1.2345),
    (
        "LOG Overall average objective function for 'output' is -1.25 over 900 frames.",
        None,
        None,
        None,
        -1.25,
    ),
    ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 2.3", 640, 60000, 1, 2.3),
    ("Epoch [1/5], Step [100/600], Loss: 0.3", 100, 600, 1, 0.3),
    ("Epoch: [0][  10/5005]\tTime 0.2 (0.3)\tLoss 6.9e+00 (7.0e+00)", 10, 5005, 0, 6.9),
    ("INFO:tensorflow:loss = 0.5, step = 101 (0.2 sec)", 101, None, None, 0.5),
    ("iter 10: loss 3.2, time 50ms", 10, None, None, 3.2),
    (
        " iteration     10/  500 | consumed samples: 80 | lm loss: 1.0E+01 | loss scale: 4096",
        10,
        500,
        None,
        10,
    ),
    ("step 1,200 of 50,000 loss=tensor(0.5, grad_fn=<Mean>)", 1200, 50000, None, 0.5),
    ("step 5 loss 0.3, test acc 0.9", 5, None, None, 0.3),
    ("step 2000: train loss 1.7, val loss nan", 2000, None, None, 1.7),
    ("step 7 val_loss=nan loss=0.4", 7, None, None, 0.4),
    ("step 7 box_loss nan cls_loss 0.4", 7, None, None, 0.4),
    ("step 7 test_acc 0.5 loss 0.4", 7, None, None, 0.4),
    ("step 8  mask loss: nan  class loss: 0.25  total loss: 0.125", 8, None, None, 0.125),
    ("step 8  mask loss: nan  class_loss: 0.25", 8, None, None, 0.25),
    ('{"eval": {"loss": NaN}, "step": 8, "train": {"loss": 0.125}}', 8, None, None, 0.125),
    ('{"train": {"box_loss": 0.5}, "val": {"acc": 0, "loss": NaN}}', None, None, None, 0.5),
    ("val-loss nan train-loss 0.3", None, None, None, 0.3),
    ("val: loss nan | train: loss 0.31", None, None, None, 0.31),
    ("[val] loss 0.9 [train] loss 0.31", None, None, None, 0.31),
    ("best-loss inf loss 0.3", None, None, None, 0.3),
    ("holdout: loss nan, fit: loss 0.3", None, None, None, 0.3),
]

SILENT = [
    "2026/12/25 loading",
    "12/25/2026 10:00:00 - INFO - hello",
    "12/25 10:00:00 - mmengine - INFO - hi",
    "saved to /data/1/2",
    "batch_size=32 max_steps=1000 num_epochs=3",
    "global_step/sec: 3.5",
    "rank 0/4 joined",
    "Accuracy: 9800/10000 (98%)",
    "retrying (1/5)",
    "Validation DataLoader 0:  50%|█| 5/10 [00:01<00:01]",
    "model.bin:  45%|██| 45/100 [00:04<00:05, 10.1MB/s]",
    "Loading checkpoint shards: 50%|█| 1/2 [00:01<00:01]",
    "Validation loss: nan",
    "Test set: Average loss: nan",
    "best loss: inf",
    "loss_scale: inf",
    "{'eval_loss': nan}",
    "val/loss nan",
    "loss information follows",
    "Namespace(epoch=10, step=5)",
    "  if step == 14:",
    "valid_loss = nan",
    "loss/valid: nan",
    "val-loss nan",
]


@pytest.mark.parametrize(("line", "step", "total", "epoch", "loss"), LINES)
def test_reads_ordinary_output(line, step, total, epoch, loss):
    reading = read_line(plain(line.encode()))
    assert (reading.step, reading.total, reading.epoch, reading.loss) == (step, total, epoch, loss)


@pytest.mark.parametrize("line", SILENT)
def test_other_numbers_are_not_training(line):
    assert read_line(line) is None


@pytest.mark.parametrize(
    "line",
    [
        "loss: nan",
        "Loss NaN",
        "loss=-inf",
        "d_loss: nan, g_loss: nan",
        "loss [nan]",
        "loss: nan - val_loss: 0.3",
        "loss: nan - mae_loss: 0.2",
        "class loss: 0.2  total loss: nan",
        "lm loss: nan | loss scale: 4096",
        "val: loss 0.3 | train: loss nan",
        "val-loss 0.3 train-loss nan",
        '{"eval": {"loss": 0.3}, "train": {"loss": NaN}}',
    ],
)
def test_reads_a_broken_loss(line):
    assert not math.isfinite(read_line(line).loss)


NOW = 1798192800  # 2026-12-25 10:00:00 UTC


@pytest.mark.parametrize(
    "pattern",
    [
        "2026-12-25 10:00:0{0},12{0} INFO Waiting in store based barrier",
        "I1225 10:00:0{0}.00000{0} 42 store.cc:1] no peer",
        "[179819280{0}.2{0}] no peer",
        "2026-12-26T00:00:0{0}+14:00 no peer",
        "24/12/2026 22:00:0{0} no peer",
        "15:45:0{0} no peer in Kathmandu",
        "no peer, elapsed 0:07:0{0}",
        " 56%|███  | 14/25 [1:07:1{0}<2:07:0{0}, 2.00it/s]",
        "Training ━━━━╸━━━ 14/25 0:07:0{0}",
        "Fri Dec 25 10:00:0{0} UTC 2026 no peer",
        "waiting for rank 1 ({0}0s)",
        " 56%|███  | 14/25 [00:1{0}<00:0{0}, 2.00it/s]",
    ],
)
def test_a_line_that_changes_only_by_the_clock_is_a_repeat(pattern):
    repeats = Repeats()
    assert [repeats.add(pattern.format(number), NOW) for number in (1, 2, 3)] == [True, False, False]


@pytest.mark.parametrize(
    "pattern",
    [
        "backtest finished for 2020-01-0{0}",
        "2026-12-25 10:00:0{0} INFO fetched 01/0{0}/2020",
        "replayed up to 2020-01-01 10:00:0{0}",
        "2026-12-0{0}",
        "transcribed up to 00:07:0{0}",
        "stored tick 170000000{0}",
    ],
)
def test_a_time_far_from_now_is_the_jobs_data(pattern):
    repeats = Repeats()
    assert all(repeats.add(pattern.format(number), NOW) for number in (1, 2, 3))


def fed(*batches, pattern=None):
    output = Output(Observed(), pattern)
    moved = [output.feed(batch.encode(), 100.0 + index) for index, batch in enumerate(batches)]
    return output, moved


def test_ranks_that_take_turns_repeating_make_no_progress():
    lines = "".join(f"10:00:0{{0}} rank{rank} has no peer\n" for rank in range(32))
    assert fed(*(lines.format(second) for second in range(3)))[1] == [True, False, False]


def test_one_new_line_in_a_flood_of_repeats_is_progress():
    flood = "deprecated\n" * 5000
    assert fed(flood, flood, flood + "utterance a\n" + flood, flood)[1] == [True, False, True, False]


def test_dots_and_bars_without_a_newline_are_progress():
    assert all(fed(*["." * 700] * 9)[1])
    output, moved = fed("\r1/9 [>.] - loss: 3", "\r2/9 [>.] - loss: 2", "")
    assert moved == [True, True, False]
    assert (output.observed.step, output.observed.loss) == (2, 2)


def test_with_a_pattern_only_its_group_counts():
    output, moved = fed("at 1\n", "chatter\n", "at 1 again\n", "at 2\n", "at 3\nmore\n", pattern=r"at (\d+)")
    assert moved == [True, False, False, True, True]
    assert (output.observed.first_step, output.observed.step, output.observed.paced) == (1, 3, True)


def test_the_middle_of_a_long_line_counts():
    lines = [f"{'x' * 5000} step {step}/9 {'y' * 5000}\n" for step in (1, 2, 2)]
    assert fed(*lines)[1] == fed(*lines, pattern=r"step (\d+)")[1] == [True, True, False]


def test_a_pattern_still_gets_the_total():
    assert fed("step 3/9\n", "step 4/9\n", pattern=r"step (\d+)")[0].observed.total == 9


def test_start_up_messages_are_no_pace_but_a_loop_is():
    assert not fed("importing\n", "found device 0\nfound device 1\nfound device 2\n", "hello\n")[
        0
    ].observed.paced
    assert fed("step 1\nstep 2\nstep 3\n")[0].observed.paced
    assert fed("wrote part 1\n", "wrote part 2\n", "wrote part 3\n")[0].observed.paced


def test_first_step_is_that_of_training_not_of_a_bar_before_it():
    before = "".join(f"\r{n}%|#| {n}/900 [00:01<00:01]" for n in (1, 450, 900))
    seen = fed(before, "\nstep 51 loss 1\nstep 52 loss 1\n")[0].observed
    assert (seen.first_step, seen.step, seen.total) == (51, 52, None)


def test_an_evaluation_bar_leaves_the_training_step_alone():
    training = "\r1%|#| 1/100 [00:01<00:01]\r2%|#| 2/100 [00:01<00:01]\n{'loss': 0.5, 'epoch': 0.1}\n"
    seen = fed(training, "\r50%|#| 4/8 [00:01<00:01]")[0].observed
    assert (seen.step, seen.total) == (2, 100)


def test_position_orders_counters_that_restart_each_epoch():
    late_in_first = fed("Epoch 1/3\n90/100 [=>] - loss: 1\n")[0].observed
    early_in_second = fed("Epoch 2/3\n5/100 [=>] - loss: 1\n")[0].observed
    assert early_in_second.position > late_in_first.position


def test_eta_follows_the_recent_rate():
    assert fed(*(f"step {step}/100\n" for step in range(0, 50, 10)))[0].eta() == pytest.approx(6)


def test_nan_streak_is_dated_counted_and_forgiven():
    good = "".join(f"step {step} loss 0.5\n" for step in range(1, 2000))
    bad = "".join(f"step {step} loss nan\n" for step in range(2000, 2500))
    output, _ = fed("hello\n", good + bad)
    seen = output.observed
    assert (seen.nan_step, seen.nan_count, seen.loss) == (2000, 500, 0.5)
    assert seen.finite_at == 100 < seen.nan_since
    output.feed(b"step 2500 loss 0.4\n", 108)
    assert (seen.nan_since, seen.nan_count, output.longest_nan) == (None, 0, 7)


def test_a_bar_read_before_and_after_its_end_counts_once():
    assert fed("\r1/9 [>] - loss: nan", "\r2/9 [>] - loss: nan", "\n")[0].observed.nan_count == 2


PIECES = [
    b"step ",
    b"loss",
    b" nan",
    b"9" * 400,
    b"1e999",
    b"/",
    b"\r",
    b"\n",
    b"\0",
    b"\xff",
    b"epoch ",
    b"1",
    b"|",
]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.binary(max_size=5)).map(b"".join)), st.booleans())
def test_any_bytes_can_be_read(batches, with_pattern):
    output = Output(Observed(), r"step (\S+)?" if with_pattern else None)
    for now, batch in enumerate(batches):
        output.feed(batch, now)
        output.eta()
    assert output.observed.loss is None or math.isfinite(output.observed.loss)
