"""Makes the files in endings/ by running real jobs: python -m tests.diagnose.record_endings [NAME...]

Each holds what a diagnosis is made from: the output, the exit code, and what the watchdog saw.
It needs an engine that stays, named by CONTRUN_RIG_ENGINE. `# <-` marks the line to blame.
"""

import json
import os
import sys
import textwrap
from pathlib import Path

from tests.rig import images
from tests.rig.driver import Contrun
from tests.rig.engine import Engine

ENDINGS = Path(__file__).with_name("endings")
TORCHRUN = "python3 -m torch.distributed.run --nproc-per-node"
LOCAL = "--master-addr 127.0.0.1 --master-port 29411 train.py"

STEPS = "for step in range(1, 6): print('step %d/9' % step)\n"
LINGERS = STEPS + "import threading\nthreading.Thread(target=threading.Event().wait).start()\n"

RANKS = """\
import ctypes, threading, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
for step in range(1, 10):
    if rank == 0:
        print(f"step {{step}}/9")
    if step == 5 and rank == {}:
        {}  # <-
    net(torch.ones(2)).sum().backward()
"""

# Like run.pl, it gives each job a shell and a log, and ends that log with the exit code.
PARALLEL = """\
mkdir -p exp/log
for job in 1 2 3; do
    log=$(echo "$2" | sed "s/JOB/$job/")
    (sh -c "python3 train.py $job; exit \\$?" >"$log" 2>&1; echo "# Ended (code $?) at noon" >>"$log") &
done
wait
echo "run.pl: 1 / 3 failed, log is in exp/log/align.*.log"
exit 1
"""

JOBS = {
    "rank_deadlocks": (f"{TORCHRUN} 3 {LOCAL}", RANKS.format(1, "threading.Event().wait()")),
    "rank_calls_alone": (f"{TORCHRUN} 2 {LOCAL}", RANKS.format(1, "dist.barrier()")),
    "rank_segfaults": (f"{TORCHRUN} 2 {LOCAL}", RANKS.format(1, "ctypes.memset(0, 0, 1)")),
    "spawned_rank_deadlocks": (
        "python3 train.py",
        """
        import queue, torch, torch.distributed as dist
        def work(index):
            dist.init_process_group("gloo", "tcp://127.0.0.1:29411", rank=index, world_size=2)
            print("step 1/9")
            if index == 1:
                queue.Queue().get()  # <-
            dist.barrier()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
        """,
    ),
    "rank_never_started": (
        "python3 train.py",
        """
        import torch.distributed as dist
        dist.init_process_group("gloo", "tcp://127.0.0.1:29411", rank=0, world_size=3)  # <-
        """,
    ),
    "node_never_started": (f"{TORCHRUN} 1 --nnodes 2 --node-rank 0 {LOCAL}", ""),
    "host_name": (f"{TORCHRUN} 2 train.py", ""),
    "lock_file": (
        "python3 train.py",
        """
        import filelock, os, time
        path = "/job/" + "0f" * 70 + ".lock"
        open(path, "w").write("7\\nelsewhere\\n")
        os.utime(path, (time.time() - 7300,) * 2)
        filelock.SoftFileLock(path).acquire()  # <-
        """,
    ),
    "own_lock_loop": (
        "python3 train.py",
        """
        import os, time
        GUARD = "features.lock"
        os.mkdir(GUARD)
        os.utime(GUARD, (time.time() - 200000,) * 2)
        while os.path.exists(GUARD):
            time.sleep(0.5)  # <-
        """,
    ),
    "worker_killed": (
        "python3 train.py",
        STEPS
        + """\
import multiprocessing, os
results = multiprocessing.Queue()
multiprocessing.Process(target=lambda: os.kill(os.getpid(), 9)).start()
results.get()  # <-
""",
    ),
    "pool_worker_segfaults": (
        "python3 train.py",
        STEPS
        + """\
import ctypes, multiprocessing
def decode(item):
    return item == 3 and ctypes.string_at(0)
multiprocessing.Pool(2).map(decode, range(8))  # <-
""",
    ),
    "pool_worker_killed": (
        "python3 train.py",
        STEPS
        + """\
import multiprocessing, os
def decode(item):
    return item == 3 and os.kill(os.getpid(), 9)
multiprocessing.Pool(2).map(decode, range(8))  # <-
""",
    ),
    "child_wants_input": (
        "python3 train.py",
        STEPS
        + """\
from subprocess import PIPE, Popen
sorter = Popen("sort; true", shell=True, stdin=PIPE, stdout=PIPE)
sorter.stdout.read()  # <-
""",
    ),
    "child_fills_its_pipe": (
        "python3 train.py",
        STEPS + "import subprocess as s\ns.Popen(['seq', '999999'], stdout=s.PIPE).wait()  # <-\n",
    ),
    "parallel_job_hangs": (
        "sh run.pl JOB=1:3 exp/log/align.JOB.log",
        """
        import sys, threading
        print("aligning utterance 17")
        if sys.argv[1] == "2":
            threading.Event().wait()  # <-
        """,
    ),
    "task_died": (
        "python3 train.py | tee log",
        STEPS
        + """\
import asyncio
async def sample(ready):
    ready.set_result({}["prompt"])
async def learn(ready):
    await ready  # <-
async def main():
    ready = asyncio.Future()
    sampler = asyncio.create_task(sample(ready))
    await asyncio.gather(learn(ready))
asyncio.run(main())
""",
    ),
    "await_for_ever": (
        "python3 train.py",
        STEPS
        + "import asyncio\nasync def main():\n    await asyncio.Event().wait()  # <-\nasyncio.run(main())\n",
    ),
    "producer_ended": (
        "python3 train.py",
        STEPS
        + """\
import queue, threading
batches, notes = queue.Queue(), queue.Queue()
def write_notes():
    while True:
        print(notes.get())
threading.Thread(target=write_notes, daemon=True).start()
threading.Thread(target=batches.put, args=(1,)).start()
while True:
    batches.get()  # <-
""",
    ),
    "finished_at_exit": ("python3 train.py", LINGERS + "print('done')"),
    "crashed_at_exit": ("python3 train.py", LINGERS + "{}[1]  # <-"),
    "breakpoint": ("python3 train.py", "breakpoint()\nprint(1)"),
    "missing_module": ("python3 train.py", "import torhc  # <-"),
    "inside_a_library": (
        "python3 train.py",
        STEPS
        + """\
import sqlite3
first, second = sqlite3.connect("db"), sqlite3.connect("db", timeout=9999)
first.execute("begin exclusive")
second.execute("begin exclusive")  # <-
""",
    ),
}


def program(name):
    return textwrap.dedent(JOBS[name][1]).lstrip("\n")


def record(engine, name):
    with Contrun(engine) as contrun:
        contrun.write("train.py", program(name))
        contrun.write("run.pl", PARALLEL)
        run = contrun.up(
            command=JOBS[name][0],
            code=".",
            network="none",
            watchdog={"patience": "2s", "silence": "90s" if "torch" in "".join(JOBS[name]) else "10s"},
            resume="off",
            **images.torch_keys(GLOO_SOCKET_IFNAME="lo"),
        )
        attempt = contrun.wait(run, None, timeout=300)["attempts"][0]
        print(contrun("why", run).stdout)
        folder = contrun.path(run).parent / "attempts" / "1"
        files = [folder / f"{part}.json" for part in ("evidence", "observed")]
        saved = {file.stem: json.loads(file.read_text()) for file in files if file.exists()}
        saved.get("evidence", {}).pop("disks", None)
        saved["observed"].pop("disk_path")
        saved |= {"code": attempt["exit_code"], "output": (folder / "output.log").read_text()}
        (ENDINGS / f"{name}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    kept = Engine(os.environ["CONTRUN_RIG_ENGINE"]).load(images.PYTHON)
    for wanted in sys.argv[1:] or JOBS:
        record(kept, wanted)
