import json
import time

from contrun.store.home import Home
from contrun.watch import observed
from contrun.watch.metrics import recorder
from contrun.watch.metrics.sample_writer import load_pace
from tests.rig.polling import eventually
from tests.views.webhook import Webhook

STEPS = "for n in 1 2 3 4; do echo step $n loss 0.5; done"
DEADLOCK = f"{STEPS}; exec python3 -c 'import threading; threading.Event().wait()'"
NAN = f'{STEPS}; while :; do n=$((n+1)); echo "step $n loss nan"; sleep 0.05; done'


def stored(contrun, run):
    return Home(contrun.home).run(run)


def start(contrun, name, command, resume="off", **watchdog):
    return contrun.up(name=name, command=command, resume=resume, watchdog={"patience": "1s", **watchdog})


def causes(contrun, run, code=None):
    return [attempt["cause"] for attempt in contrun.wait(run, code=code)["attempts"]]


def warned(contrun, run, words):
    return contrun.wait_for(run, lambda record: any(words in text for text in record["warnings"]), words)


def test_silence_and_progress_end_a_job_that_is_busy_or_chatty(host_contrun):
    busy = start(host_contrun, "busy", "nice python3 -c 'while True: pass'", silence="2s")
    chatter = "echo at 1; while :; do n=$((n+1)); echo chatter $n | tee $n; sleep 0.2; done"
    chatty = start(host_contrun, "chatty", chatter, silence="2s", progress=r"at (\d+)")
    counting = "for n in $(seq 12); do echo at $n; sleep 0.4; done"
    healthy = start(host_contrun, "healthy", counting, silence="3s", progress=r"at (\d+)")
    for run in (busy, chatty):
        assert causes(host_contrun, run) == ["hang"]
        saved = host_contrun.json("stacks", run, "--json")
        assert saved["tier"] == "silence"
        assert saved["quiet"] >= 2
    assert causes(host_contrun, healthy, 0) == ["completed"]


def test_notify_and_off_warn_but_never_end_the_job(host_contrun):
    runs = {
        start(host_contrun, "notify", DEADLOCK, action="notify"): "looks hung",
        start(host_contrun, "off", DEADLOCK, enabled=False): "looks hung",
        start(host_contrun, "nan", NAN, action="notify"): "NaN since step 5",
    }
    for run, words in runs.items():
        warned(host_contrun, run, words)
    for run in runs:
        count = len(recorder.read_samples(stored(host_contrun, run)))
        eventually(lambda run=run, count=count: len(recorder.read_samples(stored(host_contrun, run))) > count)
        assert host_contrun.inspect(run)["state"] == "running"


def test_a_job_that_prints_while_its_step_stands_is_told_of_and_shows_no_time_left(host_contrun, cleanup):
    webhook = cleanup.enter_context(Webhook())
    steps = 'until [ -e stall ]; do n=$((n+1)); echo "step $n/1000000"; sleep 0.1; done'
    chatter = "import time\nwhile True:\n    time.sleep(print('up', time.monotonic()) or 0.3)\n"
    host_contrun.write("code/wait.py", chatter)
    keys = {"code": "code", "notify": [webhook.url], "watchdog": {"patience": "1s"}}
    run = host_contrun.up(command=f"{steps}; python3 wait.py", **keys)
    host_contrun.wait_for(run, lambda record: record["progress"]["seconds_left"])
    (host_contrun.path(run) / "stall").touch()
    assert "wait.py:3" in webhook.gets("looks hung")["message"]
    assert warned(host_contrun, run, "keeps printing")["progress"]["seconds_left"] is None
    header, row, *_ = (line.split() for line in host_contrun("ps").stdout.splitlines())
    assert row[header.index("LEFT")] == "-"
    assert " left" not in host_contrun("why", run).stdout.partition("\n")[0]


def test_nan_ends_an_attempt_even_between_two_ticks(host_contrun):
    brief = f"{STEPS}; for n in 5 6 7 8; do echo step $n loss nan; done"
    lasting = start(host_contrun, "lasting", NAN)
    exits = start(host_contrun, "exits", brief)
    allowed = start(host_contrun, "allowed", brief, nan=False)
    search = start(host_contrun, "search", f"{STEPS}; {brief}")
    for run in (lasting, exits):
        assert causes(host_contrun, run) == ["nan"]
        seen = observed.load(stored(host_contrun, run), 1)
        assert (seen.first_step, seen.nan_step, seen.loss) == (1, 5, 0.5)
    assert causes(host_contrun, allowed, 0) == ["completed"]
    assert causes(host_contrun, search, 0) == ["completed"]
    assert "several trainings" in host_contrun.inspect(search)["warnings"][0]


def test_pace_and_steps_outlive_supervisors_and_attempts(host_contrun):
    host_contrun.write(
        "code/train.py",
        """
        import os, sys, time
        first = os.environ["CONTRUN_ATTEMPT"] == "1"
        print("step 1\\nstep 2\\nstep 3" if first else "step 5\\nstep 6\\nstep 7")
        time.sleep(5 if first else 10)
        print("step 4" if first else "step 8")
        while not os.path.exists("go"):
            print("alive", os.urandom(4).hex()); time.sleep(0.1)
        sys.exit(first)
        """,
    )
    run = host_contrun.up(code="code", command="python3 train.py", resume="on", watchdog={"patience": "1s"})
    folder = stored(host_contrun, run)
    eventually(lambda: load_pace(folder).waiting > 2.5 and observed.load(folder, 1).step == 4)
    host_contrun.kill_processes()
    (folder.work / "go").touch()
    assert causes(host_contrun, run, 0) == ["error", "completed"]
    assert [(one.first_step, one.step) for one in (observed.load(folder, n) for n in (1, 2))] == [
        (1, 4),
        (5, 8),
    ]


def test_a_stall_is_remembered_by_its_place(host_contrun):
    stall = "import queue\nwhile True:\n    queue.Queue().get(timeout=600)\n"
    host_contrun.write("code/stall.py", stall)
    keys = {"code": "code", "resume": "off", "watchdog": {"patience": "1s"}}
    run = host_contrun.up(command=f"{STEPS}; python3 stall.py", **keys)
    assert causes(host_contrun, run) == ["hang"]
    assert stored(host_contrun, run).state().last.ending.detail["tier"] == "stalled"
    ((place, seconds),) = load_pace(stored(host_contrun, run)).ended.items()
    assert place.endswith("stall.py:3")
    assert seconds >= 8


def test_a_flood_of_binary_and_endless_lines_is_read_within_bounds(host_contrun):
    flood = "head -c 30M /dev/urandom; head -c 30M /dev/zero | tr '\\0' 7; echo"
    run = start(host_contrun, "flood", f"{flood}; {DEADLOCK}")
    assert causes(host_contrun, run) == ["hang"]
    assert observed.load(stored(host_contrun, run), 1).step == 4


def test_gpu_warnings_and_the_flight_recorder(host_contrun, nvml):
    command = "while :; do n=$((n+1)); echo step $n/900 loss 0.25; sleep 0.1; done"
    run = host_contrun.up(command=f"echo $$ >pid; {command}", gpus=[0], watchdog={"patience": "1s"})
    folder = stored(host_contrun, run)
    warned(host_contrun, run, "GPU 0 is held but unused")
    pid = int((folder.work / "pid").read_text())
    nvml.occupy(2, pid)
    nvml.occupy(0, pid, 1 << 30)
    nvml.set(0, utilisation=90, memory_utilisation=40, temperature=91, power=200, throttle=["thermal"])
    warned(host_contrun, run, "GPU 2, which it was not granted")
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


def test_a_full_volume_is_warned_of(small_disk, make_contrun):
    contrun = make_contrun()
    run = contrun.up(command="sleep 600", volumes=[f"{small_disk.path}:/job/out"])
    small_disk.fill()
    warned(contrun, run, f"the disk that holds {small_disk.path} is running out")
