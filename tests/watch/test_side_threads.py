"""Which side threads keep a job whose main thread waits with no timeout from being called blocked."""

from dataclasses import replace

import pytest

from contrun.watch.evidence import Frame, JobProcess, Thread, Wait
from contrun.watch.source import Sources
from tests.watch.test_verdicts import LOCK, SLEEP, Job, near

BLOCKED, WAITING = near(120), near(960)
CHILD, FIFO = Wait("child", "wait4", False), Wait("pipe", "read", False, "/data/feed")


def library(*places):
    return tuple(Frame(one.split(":")[1], f"/usr/lib/python3.11/{one.split(':')[0]}", 1) for one in places)


def own(function):
    return (Frame(function, "train.py", 2, True),)


GETS = library("threading.py:wait", "queue.py:get")
JOINS = library("threading.py:_wait_for_tstate_lock", "threading.py:join")
AWAITS = library("threading.py:wait", "concurrent/futures/_base.py:result")


def ended_at(main, *threads, every=1, children=(), **facts):
    """When a job is called hung whose main thread sleeps in `main`, while the others wake `every` seconds."""

    def look(second):
        first = Thread(7, main=True, state="S", wait=LOCK, frames=main + own("<module>"))
        others = (replace(thread, wakes=second // every) for thread in threads)
        return [JobProcess(7, state="S", python=True, threads=(first, *others), **facts), *children]

    pids = [process.pid for process in look(0)]
    return Job().passes(3000, look, wakes=dict.fromkeys(pids, 0), states=dict.fromkeys(pids, "S"))


def test_a_thread_whose_brief_child_the_look_missed_may_wake_the_job():
    assert ended_at(AWAITS, Thread(8, wait=CHILD, frames=own("fetch")), every=9000) == WAITING


def test_a_thread_that_waits_for_a_stuck_child_is_stuck():
    stuck = JobProcess(9, parent=7, state="S", threads=(Thread(9, main=True, wait=LOCK),))
    thread = Thread(8, wait=CHILD, frames=own("fetch"))
    assert ended_at(AWAITS, thread, every=9000, children=[stuck]) == BLOCKED
    assert ended_at(AWAITS, thread, children=[stuck]) == WAITING


@pytest.mark.parametrize(("every", "expected"), [(1, None), (70, None), (9000, BLOCKED)])
def test_a_thread_that_keeps_reading_is_not_stuck(every, expected):
    assert (
        ended_at(JOINS, Thread(8, wait=FIFO, frames=own("count"), hands_over=False), every=every) == expected
    )


@pytest.mark.parametrize(
    "thread",
    [
        Thread(8, wait=LOCK, frames=library("site-packages/wandb/sdk/sender.py:run")),
        Thread(8, wait=CHILD, frames=own("heartbeat")),
        Thread(8, wait=LOCK, frames=GETS + library("logging/handlers.py:_monitor")),
        Thread(8, wait=LOCK),
    ],
    ids=["wandb", "heartbeat", "logging", "native"],
)
def test_the_wakes_of_background_threads_do_not_clear_a_deadlock(thread):
    assert ended_at(GETS, thread) == BLOCKED


def running(function, body, inside=(), under=()):
    """A thread in a timed wait on the first line of `body`, with what its source says of it."""
    sources = Sources.__new__(Sources)
    sources._files = {"train.py": [f"def {function}():", *(f"    {line}" for line in body)]}
    frames = inside + own(function) + under
    return Thread(
        8, wait=SLEEP, frames=frames, hands_over=sources.hands_over(frames), feeds=sources.feeds(frames)
    )


POLLS = ["try: item = inbox.get(timeout=0.2)", "except Empty: pass"]
POOL = library("concurrent/futures/thread.py:run", "concurrent/futures/thread.py:_worker")
EXITS = library("threading.py:join", "threading.py:_shutdown")


@pytest.mark.parametrize(
    ("main", "thread", "expected"),
    [
        (GETS, running("batcher", [*POLLS, "if time.time() > due: out.put(batch)"], GETS), WAITING),
        (GETS, running("logger", [*POLLS, "print(item)", "inbox.task_done()"], GETS), BLOCKED),
        (GETS, running("drain", ["time.sleep(5)", "print(inbox.get())"]), WAITING),
        (GETS, running("load_heartbeats", ["time.sleep(5)", "out.put(1)"]), WAITING),
        (GETS, running("load_heartbeats", ["time.sleep(5)", "ready.set()"]), WAITING),
        (JOINS, running("load_heartbeats", ["time.sleep(5)", "rows.append(1)"]), WAITING),
        (AWAITS, running("load_heartbeats", ["time.sleep(5)", "return 1"], under=POOL), WAITING),
        (GETS, running("heartbeat", ["time.sleep(5)", "line.send(status())"]), BLOCKED),
        (AWAITS, running("heartbeat", ["time.sleep(5)", "client.ping()"]), BLOCKED),
        (EXITS, running("heartbeat", ["time.sleep(5)", "client.ping()"]), BLOCKED),
    ],
)
def test_a_thread_that_will_deliver_is_not_background(main, thread, expected):
    assert ended_at(main, thread) == expected


@pytest.mark.parametrize(
    ("under", "command", "expected"),
    [
        (library("multiprocessing/process.py:_bootstrap"), "python train.py", BLOCKED),
        (own("<module>"), "python heartbeat.py", BLOCKED),
        (own("<module>"), "python ecg.py", WAITING),
        (library("torch/utils/data/_utils/worker.py:_worker_loop"), "python train.py", WAITING),
    ],
)
def test_a_child_in_a_function_named_like_a_heartbeat(under, command, expected):
    main = Thread(9, main=True, wait=SLEEP, frames=own("heartbeats") + under)
    child = JobProcess(9, parent=7, command=command, python=True, threads=(main,))
    assert ended_at(GETS, children=[child]) == expected


EPOLL, POLL = Wait("poll", "epoll_wait", True), Wait("poll", "poll", True)


@pytest.mark.parametrize(
    ("main", "thread", "peers", "expected"),
    [
        ((), Thread(8, "tokio", wait=replace(EPOLL, target="socket:[5]")), 1, WAITING),
        (AWAITS, Thread(8, "AwsEventLoop", wait=replace(EPOLL, target="socket:[5]")), 1, WAITING),
        ((), Thread(8, "gloo", wait=EPOLL), 1, BLOCKED),  # it watches only the job's own ranks
        ((), Thread(8, "curl", wait=POLL), 1, WAITING),
        ((), Thread(8, "python", wait=POLL), 0, BLOCKED),
        (GETS, Thread(8, "python", wait=POLL), 1, BLOCKED),
        ((), Thread(8, "cuda-EvtHandlr", wait=POLL), 1, BLOCKED),
    ],
)
def test_a_native_thread_that_awaits_a_peer_outside_the_job(main, thread, peers, expected):
    assert ended_at(main, thread, outside_peers=peers, network_sockets=2) == expected
