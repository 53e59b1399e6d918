"""The programs, and what should become of each. A line that ends in `# stuck` is the right one to blame."""

from dataclasses import dataclass, field
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")

SPINNING = {"utilisation": 100, "memory_utilisation": 0, "power": 70}
WORKING = {"utilisation": 100, "memory_utilisation": 60, "power": 230}


@dataclass(frozen=True)
class Case:
    name: str
    what: str
    tier: str | None = None  # None for a healthy program
    shell: str | None = None  # in place of `python NAME.py`
    needs: str | None = None  # tf or torch
    gpu: dict | None = None  # what the stand-in NVML says of its card
    hold: str | None = None  # what is done to it from outside for a long while: stop or pause
    keys: dict = field(default_factory=dict)

    @property
    def command(self):
        return self.shell or f"python {self.name}.py"

    @property
    def right_lines(self):
        path = PROGRAMS / f"{self.name}.py"
        lines = path.read_text().splitlines() if path.exists() else []
        return {(path.name, number) for number, line in enumerate(lines, 1) if line.endswith("# stuck")}


_STEPS = "for n in 1 2 3 4 5; do echo step $n; done"

HUNG = (
    Case("dry_queue", "`Queue.get()` after the producer ended", "blocked"),
    Case("lock_order", "two threads take two locks in opposite order", "blocked"),
    Case("pool_worker_died", "`Pool.map()` whose worker died", "blocked"),
    Case("lock_held_at_fork", "a worker inherits a held lock", "blocked"),
    Case("join_before_get", "`join()` on a spawned worker that can't send its result", "blocked"),
    Case("full_pipe", "`wait()` on a tool whose output nobody reads", "blocked"),
    Case("nested_futures", "a future waits on its own full pool", "blocked"),
    Case("event_never_set", "asyncio awaits an event that nothing sets", "blocked"),
    Case("heartbeat", "a deadlock while a thread sends and logs heartbeats", "blocked"),
    Case(
        "unwritten_fifo",
        "a FIFO without a writer, under `tee`",
        "blocked",
        "python unwritten_fifo.py | tee log",
    ),
    Case("thread_at_exit", "finished, but a thread keeps it from exiting", "blocked"),
    Case("tf_empty_queue", "TensorFlow 1.4 `session.run` on an empty queue", "blocked", needs="tf"),
    Case("shell_fifo", "a shell pipeline without Python", "blocked", f"{_STEPS}; mkfifo ark; cat ark | sort"),
    Case("loader_worker", "a PyTorch DataLoader worker deadlocks", "waiting", needs="torch"),
    Case("stale_lock_file", "polls for a lock file to go", "waiting"),
    Case(
        "keeps_printing",
        "logs one wait line for ever, under `tee`",
        "waiting",
        "python keeps_printing.py | tee log",
    ),
    Case("silent_peer", "`recv()` from a peer that never sends", "waiting"),
    Case(
        "shell_poll", "a shell polls for a file", "waiting", f"{_STEPS}; until [ -f ready ]; do sleep 1; done"
    ),
    Case("collective", "two ranks spin, GPU at 100% without traffic", "collective", gpu=SPINNING),
)

HEALTHY = (
    Case("long_evaluation", "a silent evaluation"),
    Case("slow_start", "an idle start-up"),
    Case("slow_producer", "`Queue.get()` on a producer that polls"),
    Case("backoff_in_pool", "futures whose workers sleep"),
    Case("commands_in_pool", "a future whose worker runs brief commands"),
    Case("lingering_batcher", "`Queue.get()` on a batcher that flushes on a timer"),
    Case("busy_worker", "`Pool.apply()` on a busy worker"),
    Case("sleeping_child", "reads the pipe of a sleeping child"),
    Case("only_files", "silent and idle, but writes files"),
    Case("json_results", "prints its settings as JSON, then only writes JSON files"),
    Case("backtest", "lines that differ only by a past date"),
    Case("only_a_bar", "a slow bar without newlines"),
    Case("download", "a silent download at 20KB a second"),
    Case("slow_read", "reads a file at 2.5KB a second"),
    Case("longer_pauses", "a long pause after a shorter one"),
    Case("server", "an idle server with `ports`", keys={"ports": ["6006"]}),
    Case("repeats_while_busy", "repeats one line while it compiles"),
    Case("on_the_gpu", "an idle CPU while the GPU works", gpu=WORKING),
    Case("overflow", "NaN at the start, and in the validation loss"),
    Case("stopped", "held by SIGSTOP", shell="python held_from_outside.py", hold="stop"),
    Case("paused", "held by `docker pause`", shell="python held_from_outside.py", hold="pause"),
)
