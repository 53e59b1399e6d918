"""`ps`: its layout as a pure function, then the command on real runs."""

import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrun.diagnose.summary import Summary, age_text, count_text, gpus_text, loss_text
from contrun.store.home import Home
from contrun.views.listing import Layout, render
from tests.views.month import store
from tests.views.terminal import Terminal

NOW = 1_000_000.0
BUSY = Summary(
    "a1b2c3d4e5", "dereverb", "running", step=123_456, total=1_000_000, loss=0.012345, left=93_000, gpus=2,
    cards=("0", "2"), moved=NOW - 3, saved=NOW - 600, attempts=2,
)  # fmt: skip


def sweep(size, **fields):
    return [
        Summary(f"b{index:09x}", "lr", "queued", "s1", {"LR": f"1e-{index}"}, **fields)
        for index in range(size)
    ]


def test_a_pipe_gets_every_figure_whole():
    assert [line.split() for line in render([BUSY], {}, Layout(NOW))] == [
        ["ID", "NAME", "STATE", "STEP", "LOSS", "LEFT", "GPU", "MOVED", "SAVED", "TRY"],
        ["a1b2c3d4e5", "dereverb", "running", "123456/1000000", "0.01235", "1d1h", "0,2", "3s", "10m", "2"],
    ]


def test_eighty_columns_keep_every_figure_and_both_ends_of_a_long_name():
    run = BUSY._replace(name="dereverb-with-a-wider-decoder-v2", state="succeeded")
    header, row = render([run], {}, Layout(NOW, 80))
    assert len(header.split()) == len(row.split()) == 10 and len(header) <= 80
    assert row.startswith("a1b2c3 dereverb") and "-v2 " in row and "123k/1M" in row


@settings(deadline=None, max_examples=60)
@given(
    name=st.text("abcdef-", min_size=1, max_size=100),
    params=st.dictionaries(
        st.text("ABC_", min_size=1, max_size=30), st.text("xyz/", max_size=60), max_size=12
    ),
    step=st.integers(0, 10**12),
    loss=st.floats(),
    warning=st.text("abc ", max_size=900),
    width=st.integers(80, 200),
)
def test_no_line_is_wider_than_the_terminal(name, params, step, loss, warning, width):
    run = BUSY._replace(name=name, params=params, step=step, total=step, loss=loss, warnings=(warning,))
    assert max(map(len, render([run], {}, Layout(NOW, width)))) <= width


def test_wide_characters_keep_the_columns_straight():
    runs = [BUSY._replace(params={"SET": value}) for value in ("日本語", "abcdef")]
    *_, wide, plain = render(runs, {}, Layout(NOW))
    assert wide.replace("日本語", "abcdef") == plain


def test_a_large_sweep_shows_its_telling_runs_and_counts_the_rest():
    runs = sweep(1000, reason="waiting for 1 GPU")
    for index in range(500):
        runs[index] = runs[index]._replace(state="succeeded", reason="", loss=abs(index - 321) + 0.5)
    runs[400] = runs[400]._replace(state="failed", reason="ran out of memory")
    runs[500] = runs[500]._replace(state="running", reason="")
    lines = render(runs, {"s1": 1000}, Layout(NOW, 80))
    text = "\n".join(lines)
    assert lines[0] == "lr: a sweep of 1,000, with 1 running, 499 queued, 499 succeeded, 1 failed"
    assert len(lines) < 20 and text.count("waiting for 1 GPU") == 1
    assert all(f"1e-{index} " in text for index in (321, 400, 500, 501)) and "ran out of memory" in text
    assert lines[-1] == "... and 497 queued, 491 succeeded: `contrun ps lr` lists them all"
    for layout in (Layout(NOW), Layout(NOW, 80, fold=False)):
        assert sum(line.startswith("b0") for line in render(runs, {}, layout)) == 1000


@pytest.mark.parametrize(
    ("found", "wanted"),
    [
        (count_text(9999), "9999"), (count_text(999_700), "1M"), (count_text(12_345), "12.3k"),
        (loss_text(1.23456e-5), "1.2e-5"), (loss_text(float("nan")), "nan"), (loss_text(-0.5), "-0.5"),
        (age_text(NOW + 5, NOW), "0s"), (age_text(NOW - 3 * 86400, NOW), "3d"),
        (gpus_text(BUSY._replace(gpus=4, cards=("3", "1", "2", "0"))), "0-3"),
        (gpus_text(BUSY._replace(cards=())), "x2"), (gpus_text(BUSY._replace(gpus=0, cards=())), "-"),
    ],
)  # fmt: skip
def test_wording(found, wanted):
    assert found == wanted


def test_ps_follows_runs_from_the_queue_to_their_end(make_contrun, nvml):
    contrun = make_contrun()
    assert "no runs yet" in contrun("ps").stderr and contrun.json("ps", "--json") == []
    command = "echo step 7/20 loss 0.5; until test -e $CONTRUN_WORK/go; do sleep 0.1; done; "
    command += "printf 'ValueError: \\033[2Jbad\\n'; exit 3"
    first = contrun.up(name="first", command=command, gpus=[2], resume="off")
    second = contrun.up(name="second", command="sleep 600", gpus=[2])
    contrun.wait_for(first, lambda record: record["progress"]["step"] == 7)

    with Terminal(contrun, ["sh", "-c", "while :; do contrun ps >.ps; cat .ps; sleep 0.5; done"]) as terminal:
        terminal.shows("running  7/20  0.5   -     2 ", f"GPU 2 is held by run {first}")
    assert contrun("ps", "-q").stdout.split() == [first, second]
    assert [one["id"] for one in contrun.json("ps", "--json")] == [first, second]
    assert contrun.json("ps", "second", "--json") == [contrun.inspect(second)]
    for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False)):
        with Terminal(contrun, contrun.argv("ps"), 80, 24, env) as terminal:
            terminal.shows("exit 0", "queued")
            assert ("\x1b[" in terminal.screen(colours=True)) == coloured

    contrun("stop", second)
    (contrun.path(first) / "go").touch()
    contrun.wait(first, code=3)
    idle, everything = contrun("ps"), contrun("ps", "-a").stdout
    assert first not in idle.stdout and f"second ({second}), stopped" in idle.stderr
    assert "bad" in everything and "\x1b" not in everything


def test_ps_imports_nothing_slow(host_contrun):
    store(Home(host_contrun.home), "lr", [{"LR": "1"}, {"LR": "2"}], time.time())
    argv = [sys.executable, "-X", "importtime", "-m", "contrun", "ps", "-a"]
    done = subprocess.run(argv, env=host_contrun.env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "a sweep of 2" in done.stdout and "click" in imported
    assert not imported & {"rich", "pydantic", "docker", "loguru", "yaml", "psutil", "textual", "jinja2"}
