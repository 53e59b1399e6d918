"""What a job's other threads and processes make of a main thread that waits with no timeout."""

from dataclasses import replace

import pytest

from contrun.watch.evidence import Frame, JobProcess, Thread, Wait
from contrun.watch.kernel.waits import UNIX_SOCKET
from tests.watch.test_verdicts import LOCK, TIMED, Job

NAP = Wait("sleep", "clock_nanosleep", True, seconds=0.5)
CHILD, PIPE = Wait("child", "wait4", False), Wait("pipe", "read", False, "pipe:[3]")
EPOLL, POLL = Wait("poll", "epoll_wait", True), Wait("poll", "poll", True)
PEER = Wait("network", "recvfrom", None, "socket:[5]", outside=True)


def library(*places):
    return tuple(Frame(one.split(":")[1], f"/usr/lib/python3.11/{one.split(':')[0]}", 1) for one in places)


def own(function="work", file="train.py"):
    return (Frame(function, file, 2, True),)


GETS = library("threading.py:wait", "queue.py:get")
EVENT = library("threading.py:wait", "threading.py:wait")
JOINS = library("threading.py:_wait_for_tstate_lock", "threading.py:join")
AWAITS = library("threading.py:wait", "concurrent/futures/_base.py:result")
POOL = library("concurrent/futures/thread.py:run", "concurrent/futures/thread.py:_worker")
RECEIVES = library("multiprocessing/connection.py:_recv", "multiprocessing/connection.py:recv")


def child(wait, frames=(), **facts):
    main = Thread(9, main=True, wait=wait, frames=frames)
    return JobProcess(9, parent=7, state="S", python=bool(frames), threads=(main,), **facts)


def verdict(main, *threads, wait=LOCK, every=1, children=(), use=None, **facts):
    """The tier that ends a job whose main thread is in `main`, while the others wake `every` seconds.

    A thread's `read` and `written` are bytes for each time that it wakes.
    """

    def later(thread, second):
        times = second // every
        return replace(thread, wakes=times, read=thread.read * times, written=thread.written * times)

    def look(second):
        first = Thread(7, main=True, state="S", wait=wait, frames=main + own("<module>"))
        job = JobProcess(
            7, state="S", python=True, threads=(first, *(later(one, second) for one in threads)), **facts
        )
        return [
            job,
            *(replace(one, threads=tuple(later(x, second) for x in one.threads)) for one in children),
        ]

    job = Job()
    job.step = 10
    return job.passes(3700, look, **use or {}) and job.verdict.tier


@pytest.mark.parametrize(
    ("main", "thread", "expected"),
    [
        (GETS, Thread(8, wait=NAP, frames=own()), "stalled"),
        (GETS, Thread(8, wait=TIMED, frames=GETS + own()), "stalled"),
        (AWAITS, Thread(8, wait=NAP, frames=own()), "stalled"),
        (AWAITS, Thread(8, wait=NAP, frames=own() + POOL), "waiting"),
        (JOINS, Thread(8, wait=NAP, frames=own()), "waiting"),
        (GETS, Thread(8, wait=CHILD, frames=own()), "waiting"),  # the look missed its brief child
        (GETS, Thread(8, wait=POLL, frames=library("socketserver.py:serve_forever")), "waiting"),
        (GETS, Thread(8, wait=NAP, frames=library("site-packages/wandb/sdk/sender.py:run")), "blocked"),
        (
            GETS,
            Thread(8, wait=TIMED, frames=EVENT + library("site-packages/tqdm/_monitor.py:run")),
            "blocked",
        ),
        (GETS, Thread(8, wait=LOCK), "blocked"),
        ((), Thread(8, wait=NAP), "blocked"),
        ((), Thread(8, wait=replace(NAP, seconds=20)), "stalled"),
    ],
)
def test_a_side_thread_is_judged_by_its_wait_and_its_library(main, thread, expected):
    assert verdict(main, thread) == expected


@pytest.mark.parametrize(
    ("name", "file"),
    [("heartbeat", "wandb/telemetry.py"), ("run", "/code/tqdm/_monitor.py"), ("get", "/code/queue.py")],
)
def test_no_name_of_the_users_changes_a_verdict(name, file):
    frames = own(name, file)
    assert verdict(GETS, Thread(8, name, wait=NAP, frames=frames)) == "stalled"
    assert verdict(GETS, children=[child(NAP, frames, command=f"python {file}")]) == "waiting"
    assert verdict(GETS, children=[child(NAP, command=f"./wandb_{name}.sh")]) == "waiting"


@pytest.mark.parametrize(("every", "expected"), [(1, "blocked"), (9000, None)])
def test_on_a_loaded_machine_a_native_thread_that_ticks_is_told_from_one_that_works(every, expected):
    assert verdict((), Thread(8, state="R"), every=every) == expected


def test_a_timed_wait_for_an_event_is_a_sleep():
    assert verdict(EVENT, wait=replace(TIMED, seconds=1)) == "waiting"
    assert verdict(GETS, wait=TIMED) == "stalled"


def test_a_timeout_that_python_asked_for_is_waited_out_unlike_a_collectives():
    long = replace(TIMED, seconds=5000)
    assert verdict(GETS, wait=long) is None
    assert verdict(GETS, wait=replace(TIMED, seconds=10**6)) == "stalled"
    assert (
        verdict(library("site-packages/torch/distributed/distributed_c10d.py:barrier"), wait=long)
        == "stalled"
    )


def test_items_that_pass_along_the_jobs_own_queues_are_a_sign_of_life():
    stage, feeder = Thread(8, wait=LOCK, frames=GETS + own()), Thread(9, wait=NAP, frames=own())
    assert verdict(JOINS, stage, feeder, every=10) is None
    assert verdict(JOINS, replace(stage, frames=GETS), feeder, every=10) is not None


def test_a_job_that_an_alarm_may_wake_is_not_deadlocked():
    assert verdict(GETS, catches_alarm=True) == "waiting"


def test_a_side_threads_long_sleep_is_waited_out():
    assert verdict(GETS, Thread(8, wait=replace(NAP, seconds=5000), frames=own()), every=9000) is None


def test_a_thread_that_talks_to_a_service_waits_on_the_world():
    requests = {"network": lambda second: 400 * (second % 60 == 0)}
    assert verdict(GETS, Thread(8, wait=NAP, frames=own()), use=requests) == "waiting"
    assert verdict(GETS, Thread(8, wait=PEER, frames=own()), every=9000) == "waiting"


def test_a_thread_that_waits_for_a_stuck_child_is_stuck():
    thread = Thread(8, wait=CHILD, frames=own())
    assert verdict(AWAITS, thread, every=9000, children=[child(LOCK)]) == "blocked"
    assert verdict(AWAITS, thread, children=[child(LOCK)]) == "stalled"


@pytest.mark.parametrize(("every", "expected"), [(1, None), (70, None), (9000, "blocked")])
def test_a_thread_that_keeps_reading_is_not_stuck(every, expected):
    assert verdict(JOINS, Thread(8, wait=PIPE, frames=own()), every=every) == expected


@pytest.mark.parametrize(("written", "expected"), [(30, None), (0, "waiting")])
def test_data_between_two_processes_that_look_asleep_is_life(written, expected):
    writer = child(NAP, own())
    writer = replace(writer, threads=(replace(writer.main, written=written),))
    assert verdict(GETS, Thread(8, wait=NAP, frames=own(), read=30), children=[writer]) == expected


@pytest.mark.parametrize(
    ("exit_code", "expected"), [(-11, "blocked"), (1, "blocked"), (0, "stalled"), (-15, "stalled")]
)
def test_a_wait_for_a_worker_that_crashed_is_a_deadlock(exit_code, expected):
    dead = JobProcess(9, parent=7, state="Z", exit_code=exit_code)
    reads, sleeper = Wait("network", "read", None, UNIX_SOCKET), Thread(8, wait=NAP, frames=own())
    assert verdict(RECEIVES, sleeper, wait=reads, children=[dead]) == expected


@pytest.mark.parametrize(("wait", "expected"), [(LOCK, "blocked"), (TIMED, "stalled")])
def test_a_managers_server_is_judged_by_the_request_that_it_serves(wait, expected):
    server = child(TIMED, EVENT + library("multiprocessing/managers.py:serve_forever"))
    request = Thread(10, wait=wait, frames=GETS + library("multiprocessing/managers.py:serve_client"))
    assert (
        verdict(RECEIVES, children=[replace(server, threads=(server.main, request))], every=9000) == expected
    )


def test_work_that_cannot_be_seen_is_never_ended():
    assert verdict((), wait=CHILD, children=[child(POLL, name="srun")]) is None
    assert verdict(library("site-packages/submitit/core/core.py:wait"), wait=NAP) is None
    remote = EVENT + library("site-packages/distributed/client.py:gather")
    assert verdict(remote, wait=replace(TIMED, seconds=1), outside_peers=1) is None


@pytest.mark.parametrize(
    ("main", "thread", "peers", "expected"),
    [
        ((), Thread(8, "tokio", wait=replace(EPOLL, target="socket:[5]")), 1, "waiting"),
        (AWAITS, Thread(8, "AwsEventLoop", wait=replace(EPOLL, target="socket:[5]")), 1, "waiting"),
        ((), Thread(8, "gloo", wait=EPOLL), 1, "blocked"),  # it watches only the job's own ranks
        ((), Thread(8, "curl", wait=POLL), 1, "waiting"),
        ((), Thread(8, "python", wait=POLL), 0, "blocked"),
        (GETS, Thread(8, "python", wait=POLL), 1, "blocked"),
        ((), Thread(8, "cuda-EvtHandlr", wait=POLL), 1, "blocked"),
    ],
)
def test_a_native_thread_that_awaits_a_peer_outside_the_job(main, thread, peers, expected):
    assert verdict(main, thread, outside_peers=peers, network_sockets=2) == expected
