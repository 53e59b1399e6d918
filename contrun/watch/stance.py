"""Whether an idle job is blocked for good, or waits for something that may still come.

A job is blocked when nothing inside it can wake it. A main thread in `Queue.get()` is not enough:
the thread or process that feeds the queue may be asleep between two items.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from contrun.watch.evidence import Frame, JobProcess, Thread
from contrun.watch.source import QUEUE_GET
from contrun.watch.waits import UNIX_SOCKET

Role = Literal["blocked", "parent", "background", "waiting"]

TELEMETRY = (
    r"wandb|mlflow|comet_ml|neptune|clearml|aim|swanlab|codecarbon|sentry_sdk|tensorboardX?"
    r"|opentelemetry|prometheus_client"
)
HEARTBEAT = re.compile(r"heart_?beat|telemetry|keep_?alive", re.IGNORECASE)
_TELEMETRY_CODE = re.compile(rf"(?:^|/)({TELEMETRY})/")
_BACKGROUND_PROGRAM = re.compile(rf"(?:{TELEMETRY})(?:[-_.].*)?|nvidia-smi|nvitop|gpustat|torch_shm_manager")

# Library loops that only serve other threads, as file:function. Idle, they wake nobody.
_PLUMBING = re.compile(
    r"tqdm/_monitor\.py:|multiprocessing/pool\.py:_handle_|multiprocessing/managers\.py:(?:serve_forever|accepter)"
    r"|multiprocessing/(?:forkserver|resource_tracker|semaphore_tracker)\.py:main|resource_sharer\.py:_serve"
    r"|concurrent/futures/process\.py:(?:_queue_management_worker|wait_result)|_utils/pin_memory\.py:"
    r"|(?:event_file_writer|training/coordinator|rich/live|rich/progress)\.py:run|torch/_inductor/.*:run$"
)
_IDLE_WORKER = re.compile(
    r"(?:worker|dataloader)\.py:_worker_loop$|loky/process_executor\.py:_process_worker$"
)
_RUNS_TASK = re.compile(
    _IDLE_WORKER.pattern + r"|futures/(?:thread|process)\.py:_\w*worker$|multiprocessing/pool\.py:worker$"
)
_JOINS_THREAD = re.compile(
    r"threading\.py:(?:join|_shutdown|_exitfunc)$|concurrent/futures/|multiprocessing/pool\.py:|asyncio/"
)
_JOINS_PROCESS = re.compile(
    r"subprocess\.py:|multiprocessing/(?:process|popen_\w+|forking|spawn)\.py:(?:join|wait)$"
    r"|concurrent/futures/_base\.py:|multiprocessing/pool\.py:(?:get|next|join)$|dataloader\.py:|joblib/parallel"
)
_PYTHON_LOCK = re.compile(r"/threading\.py:|/multiprocessing/")
_SOCKET_READ = re.compile(r"/(?:socket|ssl)\.py:read(?:into)?$")
_LAUNCHER = re.compile(r"torch/distributed/(?:elastic/agent/|launch\.py)|deepspeed/launcher/launch\.py")
_OWN_PIPES = re.compile(r"multiprocessing/(?:connection|queues|popen_\w+)\.py:|subprocess\.py:")


@dataclass(frozen=True)
class Stance:
    blocked: tuple[
        int, ...
    ] = ()  # if nothing can wake the job: the processes that must stay asleep to prove it
    stopped: bool = False  # by a signal or a debugger
    running: frozenset[int] = frozenset()  # threads that want a CPU


def stance(processes: Sequence[JobProcess], earlier: Sequence[JobProcess], ports: bool = False) -> Stance:
    """Judge one look at the job. `earlier` is the first look of the same quiet spell, if there was one."""
    wakes = {thread.tid: thread.wakes for process in earlier for thread in process.threads}
    live = [process for process in processes if process.main and process.state not in "ZX"]
    parents = {process.parent for process in live}
    pids = {process.pid for process in live}
    roles = {one.pid: _role(one, one.pid in parents, one.parent in pids, wakes, ports) for one in live}
    blocked = [process for process in live if roles[process.pid] == "blocked"]
    # A filter such as tee wakes for each repeated line; whoever writes to it is judged instead.
    anchors = [process for process in blocked if not _is_filter(process)] or blocked
    threads = [thread for process in live for thread in process.threads]
    return Stance(
        blocked=() if "waiting" in roles.values() else tuple(process.pid for process in anchors),
        stopped=any(thread.state in "Tt" for thread in threads),
        running=frozenset(thread.tid for thread in threads if thread.state == "R"),
    )


def _role(process: JobProcess, parent: bool, child: bool, wakes: Mapping[int, int], ports: bool) -> Role:
    main, *others = process.threads
    if _is_background_program(process) or (
        child and (_is_idle_servant(main) or _is_heartbeat_process(process))
    ):
        return "background"
    if _is_blocked(main, process):
        role: Role = "blocked"
    elif parent and _waits_on_child(main, process):
        role = "parent"
    else:
        return "waiting"
    awake = (thread for thread in others if not _is_parked(thread, process, parent))
    if any(_may_wake(thread, process, wakes, ports) for thread in awake):
        return "waiting"
    return role


def _matches(pattern: re.Pattern[str], frames: Sequence[Frame]) -> bool:
    return any(pattern.search(f"{frame.file}:{frame.function}") for frame in frames)


def _inner(thread: Thread) -> Sequence[Frame]:
    """The library calls that a thread is in, up to the user's code that made them."""
    own = next((index for index, frame in enumerate(thread.frames) if frame.own), None)
    return thread.frames[:own]


def _is_background_program(process: JobProcess) -> bool:
    """By the program's name only: `train.py --report-to wandb` is not W&B."""
    words = process.command.split()
    if process.python and not any(thread.own_frame for thread in process.threads):
        words = [word for word in words[1:] if not word.startswith("-")][:1] or words
        if words and _TELEMETRY_CODE.search(words[0]):
            return True
    return bool(words and _BACKGROUND_PROGRAM.fullmatch(os.path.basename(words[0])))


def _is_idle_servant(main: Thread) -> bool:
    """A loader or pool process that polls for its next task."""
    inner = _inner(main)
    if len(inner) < len(main.frames):
        return False
    return _matches(_PLUMBING, inner) or (_matches(_IDLE_WORKER, inner) and _matches(QUEUE_GET, inner))


def _is_filter(process: JobProcess) -> bool:
    wait = process.threads[0].wait
    return (
        wait is not None
        and wait.call == "read"
        and (wait.target or "").startswith("pipe:")
        and not process.python
    )


def _is_blocked(thread: Thread, process: JobProcess) -> bool:
    wait = thread.wait
    if wait is None or wait.timed or wait.holder:
        return False
    if wait.kind in ("lock", "pipe"):
        return wait.timed is False
    if wait.kind == "network":  # a duplex Pipe is a pair of sockets
        return wait.target == UNIX_SOCKET and _matches(_OWN_PIPES, _inner(thread))
    if wait.kind == "poll" and wait.timed is False:
        if _matches(_OWN_PIPES, _inner(thread)):
            return process.network_sockets == 0 or _matches(_JOINS_PROCESS, _inner(thread))
        # An event loop with no timer, and no socket but the pair that it wakes itself with.
        in_loop = any("asyncio/" in frame.file for frame in thread.frames)
        return in_loop and process.network_sockets == 0 and process.local_sockets <= 2
    return False


def _waits_on_child(main: Thread, process: JobProcess) -> bool:
    if main.wait is None or process.name == "timeout":  # its own timer will end the child and go on
        return False
    if main.wait.kind == "child" or (main.wait.call == "rt_sigsuspend" and not process.python):
        return True
    return _matches(_LAUNCHER, _inner(main))


def _is_parked(thread: Thread, process: JobProcess, parent: bool) -> bool:
    """Whether only others can wake a side thread. A brief child may be missing from the look."""
    return _is_blocked(thread, process) or (
        parent and thread.wait is not None and thread.wait.kind == "child"
    )


def _may_wake(thread: Thread, process: JobProcess, wakes: Mapping[int, int], ports: bool) -> bool:
    """Whether a side thread could, by itself, get the main thread going again."""
    main, wait = process.threads[0], thread.wait
    if not thread.frames:
        if not main.frames or wait is None:
            return True  # without stacks, any timer may be the program's own
        # Under Python, native threads that tick belong to CUDA, BLAS or an allocator.
        serves = ports and process.network_sockets > 0
        listens = wait.kind == "poll" or (wait.call or "").startswith("accept")
        if listens:
            return serves or _awaits_a_peer(thread, process)
        return wait.kind in ("network", "disk", "pipe", "child")
    if not thread.own_frame and _matches(_PLUMBING, thread.frames):
        return False
    if _is_telemetry(thread, process):
        return False
    if wait is None or wait.kind == "disk" or _matches(_JOINS_THREAD, _inner(main)):
        return True
    # Plain reads and writes wake a thread that waits on a pipe, and are all that a server needs.
    on_pipe = main.wait is not None and main.wait.kind == "pipe" and not _matches(QUEUE_GET, _inner(main))
    if on_pipe or (ports and wait.kind in ("network", "poll")):
        return True
    # It has been round its loop in this spell, and has nothing to hand over, like logging's QueueListener.
    looping = thread.wakes > wakes.get(thread.tid, thread.wakes)
    listener = thread.hands_over is None and not thread.own_frame and _matches(QUEUE_GET, thread.frames)
    return not (looping and (thread.hands_over is False or listener))


def _awaits_a_peer(thread: Thread, process: JobProcess) -> bool:
    """Whether a native thread may be a client's event loop, waiting for an answer from outside the job."""
    wait = thread.wait
    if wait is None or wait.kind != "poll":
        return False
    if (wait.call or "").startswith("epoll"):
        return wait.target is not None
    # What poll and select watch can't be seen. CUDA's threads use them, while MLflow keeps a connection open.
    in_python = _matches(_PYTHON_LOCK, process.threads[0].frames[:1])
    return process.outside_peers > 0 and not in_python and not thread.name.startswith("cuda")


def _named_heartbeat(thread: Thread) -> bool:
    """Heartbeats can be the job's data too, so the name counts for nothing on code that delivers results."""
    names = [thread.name, *(frame.function for frame in thread.frames)]
    return any(map(HEARTBEAT.search, names)) and not thread.feeds and not _matches(_RUNS_TASK, thread.frames)


def _is_heartbeat_process(process: JobProcess) -> bool:
    """A script that is in such a function only for now goes on when it returns."""
    main = process.threads[0]
    script = bool(main.frames) and main.frames[-1].function == "<module>"
    return _named_heartbeat(main) and (not script or bool(HEARTBEAT.search(process.command)))


def _joins_a_heartbeat(process: JobProcess) -> bool:
    """Whether the main thread called `join`, with no other thread of the user's that it could mean."""
    main, *others = process.threads
    call = [(os.path.basename(frame.file), frame.function) for frame in _inner(main)[-1:]]
    return call == [("threading.py", "join")] and all(
        _named_heartbeat(one) for one in others if one.own_frame
    )


def _is_telemetry(thread: Thread, process: JobProcess) -> bool:
    main = process.threads[0]
    if _named_heartbeat(thread) and not (thread.own_frame and _joins_a_heartbeat(process)):
        return True
    # A main thread inside the same library is waiting for that thread, to upload at exit.
    awaited = {found[1] for frame in main.frames if (found := _TELEMETRY_CODE.search(frame.file))}
    found = next(filter(None, (_TELEMETRY_CODE.search(frame.file) for frame in thread.frames[-4:])), None)
    return found is not None and found[1] not in awaited


def side_thread_moved(now: Sequence[JobProcess], before: Sequence[JobProcess], ports: bool = False) -> bool:
    """Whether a side thread that matters, and is in a wait with no timeout, has run between two looks.

    Any one look finds a thread that reads a pipe or runs commands asleep, just as if it were stuck.
    """
    wakes = {thread.tid: thread.wakes for process in before for thread in process.threads}
    return bool(before) and any(
        thread.wakes != wakes.get(thread.tid)
        and _is_parked(thread, process, parent=True)
        and _may_wake(thread, process, wakes, ports)
        for process in now
        if not _is_background_program(process)
        for thread in process.threads[1:]
    )


def receives_slowly(now: Sequence[JobProcess], before: Sequence[JobProcess]) -> bool:
    """A thread that waits for a disk, a peer or a FIFO is stuck only if nothing comes back any more."""
    earlier = {thread.tid: thread for process in before for thread in process.threads}
    for process in (one for one in now if not _is_background_program(one)):
        for thread in process.threads:
            was, wait = earlier.get(thread.tid), thread.wait
            if was is None or wait is None or thread.wakes == was.wakes:
                continue
            if wait.kind == "disk":
                return True
            named = (wait.target or "").startswith(("socket:", "/")) and wait.kind in ("network", "pipe")
            streams = wait == was.wait and (named or _matches(_SOCKET_READ, thread.frames[:1]))
            main = process.threads[0]
            matters = thread.hands_over or (thread.own_frame and _matches(_JOINS_THREAD, _inner(main)))
            if streams and (thread.main or (matters and not _is_telemetry(thread, process))):
                return True
    return False


def delegates(process: JobProcess) -> bool:
    """Whether a process only waits for its children, so that they explain a hang better than it does."""
    main = process.main
    if main is None:
        return True
    inner = _inner(main)
    return bool(main.wait and main.wait.kind == "child") or any(
        _matches(pattern, inner) for pattern in (_JOINS_PROCESS, _LAUNCHER)
    )


def by_blame(processes: Sequence[JobProcess]) -> tuple[JobProcess, ...]:
    """The processes, with those that best explain a hang first."""
    parents = {process.parent for process in processes}

    def rank(process: JobProcess) -> tuple[bool, ...]:
        main = process.main
        idle = main is None or process.state in "ZX" or _is_background_program(process)
        return (
            idle or (main is not None and (_is_idle_servant(main) or _is_heartbeat_process(process))),
            process.state not in "DTt",
            not (main and main.own_frame),
            process.pid in parents and delegates(process),
            main is not None and _is_filter(process),
        )

    return tuple(sorted(processes, key=rank))


def places(processes: Sequence[JobProcess]) -> dict[int, tuple[tuple[str, int], ...]]:
    """Where each Python process's main thread stands, innermost first: in the user's code if it runs any."""
    found = {}
    for process in processes:
        main = process.main
        if main and main.frames and not _is_background_program(process) and not _is_idle_servant(main):
            frames = [frame for frame in main.frames if frame.own] or main.frames
            found[process.pid] = tuple((frame.file, frame.line) for frame in frames)
    return found


def fixed(now: Sequence[JobProcess], before: Sequence[JobProcess]) -> bool:
    """Whether every stack stands where it stood. A spin loop may move between adjacent lines."""
    here, there = places(now), places(before)
    return bool(here) and here.keys() == there.keys() and all(_near(here[pid], there[pid]) for pid in here)


def _near(one: tuple[tuple[str, int], ...], other: tuple[tuple[str, int], ...]) -> bool:
    return one[1:] == other[1:] and one[0][0] == other[0][0] and abs(one[0][1] - other[0][1]) <= 1
