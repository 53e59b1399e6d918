"""What the watcher makes of each setting: in memory first, then on real jobs."""

import json
import random
import time
from types import SimpleNamespace

import pytest

from contrun.gpu import probe
from contrun.store.home import Home
from contrun.store.log import Log
from contrun.watch import evidence, observed
from contrun.watch.metrics import recorder
from contrun.watch.metrics.sample_writer import load_pace
from tests.rig.polling import PATIENCE, eventually
from tests.watch.watched import ASLEEP, PID, TIMED, UNTIMED, Watched, printing

STEPS = printing("step {} loss 0.5", range(1, 5), 0)
STANDS = f"{STEPS}; sleep 600"
NAN = f"{STEPS}; {printing('step {} loss nan', range(5, 200), 0.1)}"
BRIEF_NAN = f"{STEPS}; {printing('step {} loss nan', range(5, 9), 0)}"


@pytest.fixture
def watch(simulate, monkeypatch):
    def make(command, wait, resume="off", **watchdog):
        simulation = simulate(command, resume=resume, watchdog={"patience": "1s", **watchdog})
        return Watched(simulation, monkeypatch, wait)

    return make


def causes(record):
    return [attempt["cause"] for attempt in record["attempts"]]


def test_silence_ends_a_busy_job(watch):
    job = watch("sleep 600", None, silence="2s")
    assert causes(job.supervise()) == ["hang"]
    saved = evidence.load(job.run, 1)
    assert saved.tier == "silence" and saved.quiet >= 2


@pytest.mark.slow
def test_a_job_that_hangs_at_the_same_step_again_is_given_up(simulate, monkeypatch):
    record = Watched(simulate(STANDS, watchdog={"patience": "1s"}), monkeypatch, UNTIMED).supervise()
    assert (record["state"], causes(record)) == ("failed", ["hang", "hang"])


def test_declared_progress_keeps_a_job_from_its_silence(watch):
    job = watch(printing("at {}", range(12), 0.4), ASLEEP, silence="3s", progress=r"at (\d+)")
    assert causes(job.supervise()) == ["completed"]


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        (STANDS, {"action": "notify"}, "looks hung"),
        (STANDS, {"enabled": False}, "looks hung"),
        (NAN, {"action": "notify"}, "NaN since step 5"),
    ],
    ids=["notify", "off", "nan"],
)
@pytest.mark.slow
def test_notify_and_off_warn_but_never_end_the_job(watch, command, settings, words):
    job = watch(command, UNTIMED, **settings)
    record = job.record_at(10)
    assert record["state"] == "running" and any(words in text for text in record["warnings"])
    assert len(recorder.read_samples(job.run)) >= 5


@pytest.mark.parametrize("command", [NAN, BRIEF_NAN], ids=["lasting", "between two ticks"])
def test_nan_ends_an_attempt(watch, command):
    job = watch(command, None)
    assert causes(job.supervise()) == ["nan"]
    assert (job.run.state().last.ending is not None) == (command == NAN)
    seen = observed.load(job.run, 1)
    assert (seen.first_step, seen.nan_step, seen.loss) == (1, 5, 0.5)


def test_nan_ends_no_job_that_allows_it_and_no_search(watch):
    assert causes(watch(BRIEF_NAN, None, nan=False).supervise()) == ["completed"]
    search = watch(f"{STEPS}; {BRIEF_NAN}", None).supervise()
    assert causes(search) == ["completed"] and "several trainings" in search["warnings"][0]


@pytest.mark.slow
def test_pace_and_steps_outlive_supervisors_and_attempts(watch):
    """The second attempt's pause would be a deadlock, had the first not come out of a like one."""
    first = ["echo step 1", "echo step 2", "echo step 3", "sleep 8", "echo step 4", "sleep 9", "exit 1"]
    second = "echo step 5; echo step 6; echo step 7; sleep 20; echo step 8"
    once = "".join(f"[ $CONTRUN_ATTEMPT = 1 ] && {one}; " for one in first)
    job = watch(once + second, UNTIMED, resume="on", patience="10s")
    job.simulation.at(16, job.kill_supervisor)
    assert job.supervise() is None
    assert load_pace(job.run).waiting > 2.5 and observed.load(job.run, 1).step == 4
    assert causes(job.supervise()) == ["error", "completed"]
    seen = [observed.load(job.run, number) for number in (1, 2)]
    assert [(one.first_step, one.step) for one in seen] == [(1, 4), (5, 8)]


@pytest.mark.slow
def test_a_stall_is_remembered_by_its_place(watch):
    job = watch(STANDS, TIMED)
    assert causes(job.supervise()) == ["hang"]
    assert job.run.state().last.ending.detail["tier"] == "stalled"
    ((place, seconds),) = load_pace(job.run).ended.items()
    assert place.endswith("train.py:3") and seconds >= 8


@pytest.mark.slow
def test_a_flood_of_binary_and_endless_lines_is_read_within_bounds(watch):
    job = watch(f"sleep 0.5; {STANDS}", UNTIMED)
    flood = random.Random(0).randbytes(30 << 20) + b"7" * (30 << 20) + b"\n"
    job.simulation.at(0.4, lambda: Log(job.run, 1).path.write_bytes(flood))
    assert causes(job.supervise()) == ["hang"]
    assert observed.load(job.run, 1).step == 4


@pytest.mark.slow
def test_a_card_that_was_not_granted_is_warned_of(simulate, monkeypatch, nvml):
    nvml.occupy(2, PID)
    reading = probe.read(PATIENCE)
    cards = SimpleNamespace(latest=lambda: reading)
    job = Watched(simulate("sleep 600", gpus=[0]), monkeypatch, None, nvml.uuids[:1], cards)
    assert "GPU 2, which it was not granted" in job.record_at(3)["warnings"][0]


def test_a_full_volume_is_warned_of(simulate, monkeypatch, small_disk):
    job = Watched(simulate("sleep 600", volumes=[f"{small_disk.path}:/job/out"]), monkeypatch, None)
    job.simulation.at(1, small_disk.fill)
    assert f"the disk that holds {small_disk.path} is running out" in job.record_at(15)["warnings"][0]


def stored(contrun, run):
    return Home(contrun.home).run(run)


def warned(contrun, run, words):
    return contrun.wait_for(run, lambda record: any(words in text for text in record["warnings"]), words)


def test_a_real_job_is_ended_for_nan_and_another_for_chatter_that_is_no_progress(host_contrun):
    def start(name, first, again, **watchdog):
        command = f"n=4; {first}; while :; do n=$((n+1)); {again}; sleep 0.1; done"
        return host_contrun.up(
            name=name, command=command, resume="off", watchdog={"patience": "1s", **watchdog}
        )

    chatty = start("chatty", "echo at 1", "echo chatter $n | tee $n", silence="2s", progress=r"at (\d+)")
    diverged = start("diverged", STEPS, "echo step $n loss nan")
    assert causes(host_contrun.wait(diverged, code=None)) == ["nan"]
    assert causes(host_contrun.wait(chatty, code=None)) == ["hang"]
    saved = evidence.load(stored(host_contrun, chatty), 1)
    assert saved.tier == "silence" and saved.quiet >= 2


def test_a_job_that_prints_while_its_step_stands_is_warned_of_and_shows_no_time_left(host_contrun):
    steps = 'until [ -e stall ]; do n=$((n+1)); echo "step $n/1000000"; sleep 0.1; done'
    chatter = "import time\nwhile True:\n    time.sleep(print('up', time.monotonic()) or 0.3)\n"
    host_contrun.write("code/wait.py", chatter)
    run = host_contrun.up(command=f"{steps}; python3 wait.py", code="code", watchdog={"patience": "1s"})
    host_contrun.wait_for(run, lambda record: record["progress"]["seconds_left"])
    (host_contrun.path(run) / "stall").touch()
    warned(host_contrun, run, "keeps printing")
    assert warned(host_contrun, run, "wait.py:3")["progress"]["seconds_left"] is None
    header, row, *_ = (line.split() for line in host_contrun("ps").stdout.splitlines())
    assert row[header.index("LEFT")] == "-"
    assert " left" not in host_contrun("why", run).stdout.partition("\n")[0]


def test_gpu_warnings_and_the_flight_recorder(host_contrun, nvml):
    command = "while :; do n=$((n+1)); echo step $n/900 loss 0.25; sleep 0.1; done"
    run = host_contrun.up(command=f"echo $$ >pid; {command}", gpus=[0], watchdog={"patience": "1s"})
    folder = stored(host_contrun, run)
    warned(host_contrun, run, "GPU 0 is held but unused")
    pid = int((folder.work / "pid").read_text())
    nvml.occupy(0, pid, 1 << 30)
    nvml.set(0, utilisation=90, memory_utilisation=40, temperature=91, power=200, throttle=["thermal"])
    warned(host_contrun, run, "too hot")
    host_contrun.wait_for(run, lambda record: "unused" not in json.dumps(record["warnings"]))
    sample = eventually(lambda: [one for one in recorder.read_samples(folder, 1) if one.gpus[0].use == 90])[0]
    assert (sample.gpus[0].temperature, sample.gpus[0].power, sample.gpus[0].throttled) == (
        91,
        200,
        ("thermal",),
    )
    assert (sample.attempt, sample.loss, sample.step > 0, sample.memory > 0) == (1, 0.25, True, True)
    assert abs(sample.time - time.time()) < 60
    assert folder.live()["total"] == 900
    host_contrun("stop", run)
    assert host_contrun.wait(run, code=None)["warnings"] == []


def test_a_leak_is_warned_of_and_its_kill_is_counted(contrun):
    contrun.write(
        "code/leak.py",
        """
        import os, time
        if os.fork() == 0:
            kept = []
            while True:
                kept.append(b"x" * (100 << 20 if os.path.exists("faster") else 200 << 10))
                time.sleep(0.1)
        os.wait()
        time.sleep(600)
        """,
    )
    run = contrun.up(code="code", command="python leak.py", resources={"memory": "200MB"}, resume="off")
    warned(contrun, run, "will reach its 200MB limit in about")
    (contrun.path(run) / "faster").touch()
    warned(contrun, run, "lack of memory")
    seen = eventually(lambda: [one for one in [observed.load(stored(contrun, run), 1)] if one.oom_kills])[0]
    assert seen.oom_kills == 1
    assert seen.memory_growth > 0
