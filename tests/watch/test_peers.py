"""Telling a peer in the job from one outside it, on this process's own sockets."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from contrun.watch.kernel import network, peers
from contrun.watch.kernel.peers import sort_sockets
from contrun.watch.stacks import sampling, tracing
from tests.rig.polling import eventually


def inodes(*sockets):
    return {os.fstat(one.fileno()).st_ino for one in sockets}


@pytest.fixture(params=["tcp", "unix"])
def ends(request):
    """A listener, a client, and the server's end of their connection."""
    family, address = (socket.AF_INET, ("127.0.0.1", 0)) if request.param == "tcp" else (socket.AF_UNIX, "")
    with ExitStack() as stack:
        listener, client = (stack.enter_context(socket.socket(family)) for _ in range(2))
        listener.bind(address)
        listener.listen()
        client.connect(listener.getsockname())
        yield listener, client, stack.enter_context(listener.accept()[0])


def test_a_connection_leads_outside_unless_the_job_holds_both_ends(ends):
    _, client, _ = ends
    left, right = socket.socketpair()
    with left, right:
        pair = inodes(left, right)
        assert sort_sockets(os.getpid(), pair | inodes(client)) == (pair, inodes(client), pair)
    assert not sort_sockets(os.getpid(), inodes(*ends)).outside


def test_in_a_container_only_a_strangers_end_puts_a_unix_socket_in_doubt(monkeypatch):
    table = [f"0: 3 0 0 0001 03 {inode}".split() for inode in (5, 6)]
    monkeypatch.setattr(peers, "_rows", lambda pid, *tables: table)
    monkeypatch.setattr(network, "unix_peers", dict)
    assert sort_sockets(7, {5, 6}) == ({5, 6}, set(), {5, 6})
    assert sort_sockets(7, {5}) == (set(), {5}, set())


def test_a_thread_in_epoll_shows_the_outside_socket_that_it_watches(ends):
    _, client, served = ends
    (name,) = (f"socket:[{inode}]" for inode in inodes(client))

    def wait(outside):
        inside = tracing._read_here(os.getpid())
        found = sampling._kernel_threads(os.getpid(), inside, inside.files, outside, (), None)[
            thread.native_id
        ].wait
        return found if found and found.kind == "poll" else None

    with select.epoll() as loop:
        loop.register(client, select.EPOLLIN)
        thread = threading.Thread(target=loop.poll)
        thread.start()
        try:
            assert eventually(lambda: wait({name})).target == name
            assert eventually(lambda: wait(set())).target is None
        finally:
            served.send(b"x")
            thread.join()


def test_the_helper_reports_epoll_sets():
    output = "process 7\nfdinfo/4:tfd:        9 events:       19 data:  9  pos:0 ino:1 sdev:8\n"
    assert tracing.parse_helper(output)[7].watched == {4: [9]}


def test_a_connection_is_known_by_its_two_ends():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        with client, listener.accept()[0] as served:
            found = network.tcp_connections()
            one, other = (found[inode] for inode in inodes(client, served))
    assert (one.here, one.there) == (other.there, other.here) != (one.there, one.here)


def test_only_a_pipe_with_both_ends_in_the_job_is_its_own():
    ends, others = os.pipe(), os.pipe()
    names = [os.readlink(f"/proc/self/fd/{pipe[0]}") for pipe in (ends, others)]
    os.dup2(others[0], others[1])
    own = sampling._own_channels([tracing._read_here(os.getpid())], peers.Sockets(set(), set(), set()))
    for descriptor in (*ends, *others):
        os.close(descriptor)
    assert [name in own for name in names] == [True, False]


@pytest.mark.parametrize("in_helper", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "import time; time.sleep(5000)",
        "import threading; threading.Event().wait(5000)",
        "import select; select.select([], [], [], 5000)",
        "import select; select.epoll().poll(5000)",
        "import os; os.execvp('sleep', ['sleep', '5000'])",
    ],
)
def test_the_length_of_a_sleep_is_read(call, in_helper):
    def thread():
        if in_helper:
            shown = subprocess.run(
                ["sh", "-c", tracing._SCRIPT, "sh", str(job.pid)], capture_output=True, text=True
            )
            inside = tracing.parse_helper(shown.stdout)[job.pid]
        else:
            inside = tracing._read_here(job.pid)
        found = sampling._kernel_threads(job.pid, inside, inside.files, (), (), None)[job.pid]
        return found.wait and found.wait.seconds and (found, inside)

    # The helper may trace anyone. Here its shell is a sibling, which Yama would refuse without this.
    allow = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)"
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-Sc", f"{allow}; {call}"], stdin=subprocess.PIPE) as job:
        try:
            found, inside = eventually(thread)
        finally:
            job.kill()
    assert 5000 - (time.monotonic() - began) <= found.wait.seconds <= 5000.1
    assert found.read > 0
    assert inside.files[0] in inside.readable - inside.writable
