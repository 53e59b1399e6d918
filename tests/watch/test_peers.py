"""Telling a peer in the job from one outside it, on this process's own sockets."""

import os
import select
import socket
import threading
from contextlib import ExitStack

import pytest

from contrun.watch import insides, look, network, peers
from contrun.watch.peers import sort_sockets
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
        assert sort_sockets(os.getpid(), pair | inodes(client)) == (pair, inodes(client))
    assert not sort_sockets(os.getpid(), inodes(*ends)).outside


def test_in_a_container_only_a_strangers_end_puts_a_unix_socket_in_doubt(monkeypatch):
    table = [f"0: 3 0 0 0001 03 {inode}".split() for inode in (5, 6)]
    monkeypatch.setattr(peers, "_rows", lambda pid, *tables: table)
    monkeypatch.setattr(network, "unix_peers", dict)
    assert sort_sockets(7, {5, 6}) == ({5, 6}, set())
    assert sort_sockets(7, {5}) == (set(), {5})


def test_a_thread_in_epoll_shows_the_outside_socket_that_it_watches(ends):
    _, client, served = ends
    (name,) = (f"socket:[{inode}]" for inode in inodes(client))

    def wait(outside):
        inside = insides._read_here(os.getpid())
        found = look._kernel_threads(os.getpid(), inside, inside.files, outside, None)[thread.native_id].wait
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
    assert insides.parse_helper(output)[7].watched == {4: [9]}
