"""`logs`: selections, sweeps, odd output and the cap."""

import hashlib
import re
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrun.base.units import format_time
from contrun.store.upkeep import gaps
from tests.rig.polling import eventually

TWO_ATTEMPTS = {
    "command": 'for n in 1 2 3; do echo "attempt $CONTRUN_ATTEMPT line $n"; done; [ "$CONTRUN_ATTEMPT" = 2 ]',
    "resume": {"delay": "100ms"},
}


def test_tail_and_attempt_select_across_attempts(host_contrun):
    run = host_contrun.up(**TWO_ATTEMPTS)
    lines = [f"attempt {attempt} line {n}\n" for attempt in (1, 2) for n in (1, 2, 3)]
    assert host_contrun.logs(run, "-f") == "".join(lines)
    for count in (0, 1, 3, 4, 6, 100):
        assert host_contrun.logs(run, "-n", count) == "".join(lines[max(6 - count, 0) :])
    assert host_contrun.logs(run, "--attempt", 1) == "".join(lines[:3])
    assert host_contrun.logs(run, "--attempt", 1, "-n", 1) == lines[2]
    newest = host_contrun("logs")
    assert newest.stdout == "".join(lines) and "attempt 1 exited with code 1" in newest.stderr
    assert host_contrun.logs(run, "--since", "2999-01-01T00:00:00Z") == ""
    stamped = host_contrun.logs(run, "-t", "-n", 1)
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\d.\d\d:\d\d:\d\d\S* {lines[-1]}", stamped)
    assert "no attempt 3" in host_contrun("logs", run, "--attempt", 3, code=1).stderr


def test_times_and_since_come_from_when_a_line_was_written(host_contrun):
    run = host_contrun.up(command="echo early; until [ -e go ]; do sleep 0.05; done; echo late")
    eventually(
        lambda: (
            (times := host_contrun.home / "runs" / run / "attempts/1/times").exists() and times.stat().st_size
        )
    )
    between = time.time()
    eventually(lambda: time.time() > between + 0.1)  # file times come from a coarser clock
    (host_contrun.path(run) / "go").touch()
    host_contrun.wait(run)
    stamped = dict(reversed(line.split()) for line in host_contrun.logs(run, "-t").splitlines())
    when = {
        word: datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
        for word, text in stamped.items()
    }
    assert when["early"] < between < when["late"]
    assert host_contrun.logs(run, "--since", format_time(between + 0.002)) == "late\n"
    assert host_contrun.logs(run, "--since", "1h") == "early\nlate\n"
    assert "10m" in host_contrun("logs", run, "--since", "10", code=2).stderr


def test_a_sweep_shows_each_line_behind_its_run(host_contrun):
    spec = host_contrun.spec("sweep", command='printf "seed $SEED\\nend"', matrix={"SEED": [1, 2, 3]})
    output = host_contrun("up", "-f", spec).stdout.splitlines()
    runs, lines = output[:3], output[3:]
    expected = [f"{run} | {text}" for seed, run in enumerate(runs, 1) for text in (f"seed {seed}", "end")]
    assert sorted(lines) == sorted(expected)


def test_binary_output_comes_back_byte_for_byte(any_contrun):
    run = any_contrun.up(command="head -c 3000000 /dev/urandom | tee copy; head -c 9 /dev/zero | tee -a copy")
    any_contrun.wait(run)
    expected = (any_contrun.path(run) / "copy").read_bytes()
    assert hashlib.sha256(any_contrun.logs(run, text=False)).digest() == hashlib.sha256(expected).digest()


@pytest.mark.parametrize(
    "flood",
    [
        "yes 'step 1 loss 0.5' | head -c 100000000",
        "head -c 100000000 /dev/zero | tr '\\0' x",
        "head -c 100000000 /dev/urandom",
    ],
    ids=["lines", "one line", "binary"],
)
def test_a_flood_stays_under_the_cap_with_its_start_and_end_and_memory_stays_flat(host_contrun, flood):
    gate = "until [ -e {} ]; do sleep 0.05; done"
    command = f"echo first; {gate.format('go')}; {flood}; echo; echo last; {gate.format('end')}"
    run = host_contrun.up(command=command, resources={"log": "2MB"}, watchdog={"nan": False})
    supervisor = psutil.Process(host_contrun.wait_for_state(run, "running")["supervisor_pid"])
    folder = host_contrun.home / "runs" / run / "attempts/1"
    eventually((folder / "times").exists)
    before = supervisor.memory_info().rss
    (host_contrun.path(run) / "go").touch()
    eventually(lambda: host_contrun.logs(run, "-n", 1, text=False) == b"last\n")
    eventually(lambda: (folder / "output.log").stat().st_blocks * 512 <= 2 << 20)
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{supervisor.pid}/status").read_text())[1]) << 10
    assert peak - before < 30 << 20
    (host_contrun.path(run) / "end").touch()
    assert "resources.log" in " ".join(host_contrun.wait(run)["warnings"])
    shown = host_contrun("logs", run, text=False)
    assert shown.stdout.startswith(b"first\n")
    assert shown.stdout.endswith(b"\nlast\n")
    assert 1 << 20 < len(shown.stdout) <= 2 << 20
    assert "left out" in shown.stderr


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=6), st.integers(12, 10**6))
def test_the_cap_covers_all_attempts_together(sizes, cap):
    found = gaps(sizes, cap)
    kept = sum(size - max(end - start, 0) for size, (start, end) in zip(sizes, found, strict=True))
    assert kept == min(sum(sizes), cap // 4 + cap * 2 // 3)
    assert all(
        0 <= start <= size and 0 <= end <= size for size, (start, end) in zip(sizes, found, strict=True)
    )
