"""Real jobs that end badly, on the engine and on the host: the cause, the decision, and what `why` says."""

import os

import pytest

from contrun.store.home import Home
from contrun.watch.metrics.recorder import read_samples
from tests.diagnose import record_endings
from tests.diagnose.test_simulated_endings import KALDI_FAILS, KALDI_LOGS
from tests.rig.polling import eventually

FAST = {"delay": "100ms"}
SAVED = {"paths": ["exp"], "every": "1s"}
WATCHED = {"patience": "1s"}
STEPS = "for step in range(1, 6): print('step', step, 'loss', 1 / step)\n"

# Goes on from the newest file in exp/, and waits at each save until contrun has checkpointed it.
TRAINER = """
import glob, os, time
os.makedirs("exp", exist_ok=True)
attempt, saves = int(os.environ["CONTRUN_ATTEMPT"]), sorted(glob.glob("exp/ckpt-*"))
def load_checkpoint(path):
    text = open(path).read()
    if text == "damaged":
        raise RuntimeError("PytorchStreamReader failed reading zip archive")
    return int(text)
start = load_checkpoint(saves[-1]) if saves else 0
print("starting from", start)
def train(first, last, loss=None):
    for step in range(first, last + 1):
        print("step", step, "loss", loss or 1 / step)
        time.sleep(0.02)
def save(step, text=None):
    with open(f"exp/ckpt-{step:03}", "w") as file:
        file.write(text or str(step))
    print("saved", step)
    while not os.path.exists(f"go-{step}"):
        time.sleep(0.05)
"""


def python(contrun, program, **keys):
    contrun.write("train.py", program)
    return contrun.up(**{"command": "python3 train.py", "code": "."} | keys)


def causes(record):
    return [attempt["cause"] for attempt in record["attempts"]]


def why(contrun, run, *flags):
    """Its text, as one line, so that wrapping doesn't matter."""
    return " ".join(contrun("why", run, *flags).stdout.split())


def samples(contrun, run):
    return read_samples(Home(contrun.home).run(run))


def checkpoint_and_go(contrun, run, step):
    contrun.wait_for_log(run, f"saved {step}\n")
    contrun("checkpoint", run)
    (contrun.path(run) / f"go-{step}").touch()


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("pyhton train.py", 127, "could not find a program"),
        ("python3 -c 'input(\"Overwrite? [y/N] \")'", 1, "asked for keyboard input"),
    ],
    ids=["typo", "prompt"],
)
def test_a_mistake_fails_at_once_and_is_not_retried(contrun, command, code, said):
    run = contrun.up(command=command, resume="on")
    assert causes(contrun.wait(run, code)) == ["error"]
    assert said in why(contrun, run)


def test_a_crash_ends_the_run_when_it_comes_twice_at_one_point(contrun):
    run = python(contrun, STEPS + "labels = {}\nlabels['cat']\n", resume=FAST)
    assert causes(contrun.wait(run, 1)) == ["error", "error"]
    text = why(contrun, run)
    for part in (
        "at step 5",
        "train.py:3",
        "labels['cat']",
        "KeyError",
        "twice in a row",
        f"resume {run} --code",
    ):
        assert part in text
    assert "attempt 1 failed" in why(contrun, run, "--attempt", "1")


def test_without_resume_only_a_job_that_wrote_nothing_is_retried(contrun):
    wrote = contrun.up(name="wrote", command="echo 1 > result; exit 3")
    clean = contrun.up(name="clean", command='[ "$CONTRUN_ATTEMPT" = 2 ]')
    assert causes(contrun.wait(wrote, 3)) == ["error"]
    assert f"contrun resume {wrote}" in why(contrun, wrote) and "resume: on" in why(contrun, wrote)
    assert causes(contrun.wait(clean)) == ["error", "completed"]


def test_a_worker_killed_for_memory_is_the_cause_though_its_parent_exits_1(contrun):
    program = STEPS + "import subprocess\nif subprocess.call(['python3', '-c', 'b\"x\" * 10**8']): exit(1)"
    run = python(contrun, program, resources={"memory": "64MB"}, resume="off")
    assert causes(contrun.wait(run, 1)) == ["oom"]
    assert "--set resources.memory=128MB" in why(contrun, run)
    contrun("resume", run, "--set", "resources.memory=512MB")
    assert causes(contrun.wait(run)) == ["oom", "completed"]


@pytest.mark.parametrize(
    "program",
    [
        "from multiprocessing.shared_memory import SharedMemory as S\nm = S(create=True, size=9**8)\n"
        "m.buf[:] = bytes(m.size)",
        "file = open('/dev/' + 'shm/cache', 'wb')\nfile.write(bytes(9**8))",
    ],
    ids=["bus error", "no space"],
)
def test_full_shared_memory_is_not_a_full_disk_and_needs_more(contrun, program):
    run = python(contrun, program, resources={"shm": "4MB"}, resume="on")
    assert causes(contrun.wait(run, None)) == ["shm"]
    assert "--set resources.shm=1GB" in why(contrun, run)
    contrun("resume", run, "--set", "resources.shm=1GB")
    contrun.wait(run)


def test_a_full_disk_is_waited_for(small_disk, make_contrun, engine):
    contrun = make_contrun(engine)
    small_disk.fill()
    command = "head -c 1000000 /dev/zero > /out/model"
    run = contrun.up(command=command, volumes=[f"{small_disk.path}:/out"], resume=FAST | {"max": 1})
    assert causes(contrun.wait_for_state(run, "retrying")) == ["disk_full"]
    assert f"{small_disk.path} is full" in why(contrun, run)
    small_disk.free()
    assert causes(contrun.wait(run)) == ["disk_full", "completed"]


def test_a_deterministic_hang_ends_after_its_second_occurrence(contrun):
    program = """
        import queue, threading
        batches = queue.Queue()
        threading.Thread(target=lambda: [batches.put(n) for n in range(14)]).start()
        for step in range(1, 26):
            batch = batches.get()
            print(f"iteration {step}/25")
        """
    run = python(contrun, program, watchdog=WATCHED, resume=FAST)
    assert causes(contrun.wait(run, None)) == ["hang", "hang"]
    text = why(contrun, run)
    for part in ("step 14 of 25 in train.py:5", "batch = batches.get()", "ran dry", "deterministic"):
        assert part in text
    assert contrun.json("why", run, "--json")["frame"]["line"] == 5
    assert len(contrun("why", run).stdout.splitlines()) <= 40


def test_a_hung_event_loop_is_asked_where_it_waits(contrun):
    job = record_endings.program("task_died")
    run = python(contrun, job, command="python3 train.py | cat", watchdog=WATCHED, resume="off")
    assert causes(contrun.wait(run, None)) == ["hang"]
    assert "in train.py:6, after the task sample() died: KeyError: 'prompt'" in why(contrun, run)


def test_a_segfault_has_its_line(host_contrun):
    run = python(host_contrun, STEPS + "import ctypes\nctypes.memset(0, 0, 1)", resume="off")
    assert causes(host_contrun.wait(run, 139)) == ["error"]
    text = why(host_contrun, run)
    assert "died of SIGSEGV at step 5 in train.py:3" in text and "ctypes.memset(0, 0, 1)" in text


def test_an_unloadable_save_is_rolled_back_from(host_contrun):
    program = TRAINER + "if attempt == 1:\n train(1, 5); save(5); train(6, 9); save(9, 'damaged'); exit(3)"
    run = python(host_contrun, program, checkpoint=SAVED, resume=FAST)
    checkpoint_and_go(host_contrun, run, 5)
    checkpoint_and_go(host_contrun, run, 9)
    assert causes(host_contrun.wait(run)) == ["error", "bad_checkpoint", "completed"]
    assert "starting from 5" in host_contrun.logs(run, "--attempt", "3")
    assert "restored checkpoint c1" in why(host_contrun, run)


def test_after_nan_it_rolls_back_once(host_contrun):
    program = TRAINER + (
        "if attempt == 1:\n train(1, 5); save(5); time.sleep(1.5)\n"
        "train(6, 9); train(10, 20, 'nan'); open('exp/ckpt-020', 'w').write('20')"
    )
    run = python(host_contrun, program, checkpoint=SAVED, resume=FAST)
    checkpoint_and_go(host_contrun, run, 5)
    assert causes(host_contrun.wait(run, None)) == ["nan", "nan"]
    assert "starting from 5" in host_contrun.logs(run, "--attempt", "2")
    assert "NaN again" in why(host_contrun, run)


def test_kaldis_error_is_read_from_the_log_it_names_inside_the_container(contrun):
    for name, text in KALDI_LOGS.items():
        contrun.write(f"egs/s5/made-{name}", text)
    command = f"cd egs/s5 && cp -r made-exp /tmp/exp && ln -s /tmp/exp exp; {KALDI_FAILS}"
    run = contrun.up(code=".", command=command)
    assert causes(contrun.wait(run, 1)) == ["gpu_oom"]
    assert "From exp/log/train.2.log" in why(contrun, run)


def test_a_neighbours_gpu_oom_moves_to_a_free_card(nvml, host_contrun):
    nvml.reset(2)
    program = """
        import os, time
        print("on", os.environ["CUDA_VISIBLE_DEVICES"])
        if os.environ["CONTRUN_ATTEMPT"] == "1":
            while not os.path.exists("go"):
                time.sleep(0.05)
            raise RuntimeError("CUDA error: out of memory")
        """
    run = python(host_contrun, program, gpus=1, resume=FAST | {"max": 1})
    card = host_contrun.wait_for_log(run, "\n").split()[1]
    nvml.occupy(nvml.uuids.index(card), os.getpid(), 9 << 30)
    (host_contrun.path(run) / "go").touch()
    record = host_contrun.wait(run)
    assert causes(record) == ["gpu_oom", "completed"] and record["attempts"][1]["gpus"] != [card]
    text = why(host_contrun, run, "--attempt", "1")
    assert f"pid {os.getpid()}" in text and "batch" not in text


@pytest.mark.parametrize(
    ("bad", "said"), [("first", "suspect that card"), ("any", "no one card is at fault")]
)
def test_a_kernel_crash_is_pinned_on_one_card_or_on_none(nvml, host_contrun, bad, said):
    nvml.reset(2)
    program = STEPS + (
        f"import os\nif {bad == 'any'} or os.environ['CONTRUN_ATTEMPT'] == '1':\n"
        "    raise RuntimeError('CUDA error: an illegal memory access was encountered')"
    )
    run = python(host_contrun, program, gpus=1, resume=FAST)
    first, second = host_contrun.wait(run, int(bad == "any"))["attempts"]
    assert first["gpus"] != second["gpus"]
    assert said in why(host_contrun, run)


def test_a_lost_card_leaves_its_last_readings(nvml, host_contrun):
    nvml.reset(2)
    run = host_contrun.up(
        command='[ "$CONTRUN_ATTEMPT" = 2 ] || sleep 300', gpus=1, resume=FAST, watchdog=WATCHED
    )
    card = nvml.uuids.index(host_contrun.wait_for_state(run, "running")["gpus"][0])
    nvml.set(card, temperature=93)
    eventually(
        lambda: [gpu for one in samples(host_contrun, run) for gpu in one.gpus if gpu.temperature == 93]
    )
    nvml.lose(card)
    assert causes(host_contrun.wait(run)) == ["gpu_fault", "completed"]
    text = why(host_contrun, run)
    assert "Last readings before the GPU failed" in text and "93C" in text
