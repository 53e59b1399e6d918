"""Which of a job's sockets lead out of it. Where the kernel won't say, a socket is taken to."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from contrun.watch.kernel import network, procfs

_LARGEST_TABLE = 4 << 20
_DATAGRAM, _UNCONNECTED = "0002", "01"  # in /proc/net/unix
_NO_PEER = ("07", "0A")  # in /proc/net/tcp and udp: closed, listening
_V4_IN_V6 = "0000000000000000FFFF0000"


class Sockets(NamedTuple):
    """By inode."""

    local: set[int]  # Unix sockets with no peer outside the job
    outside: set[int]  # connections of any kind to something that is not the job's
    paired: set[int]  # connections of any kind whose other end is the job's too


def sort_sockets(pid: int, held: set[int]) -> Sockets:
    """`held` are the sockets of all the job's processes, and `pid` is one of those."""
    if not held:
        return Sockets(set(), set(), set())
    unix = {int(row[6]): row for row in _rows(pid, "unix") if len(row) > 6 and row[6].isdigit()}
    # A datagram socket, such as syslog's, is not waited on for an answer.
    connected = {inode for inode, row in unix.items() if row[4] != _DATAGRAM and row[5] != _UNCONNECTED}
    peers = network.unix_peers() if connected & held else {}
    # The kernel names peers only in our own namespace. In a container's, any stranger's end gives it away.
    strangers = not connected <= held
    outside = {one for one in connected & held if (peers[one] not in held if one in peers else strangers)}
    others = held - unix.keys()
    peerless, paired = _stay_inside(pid, others) if others else (set(), set())
    outside |= others - peerless - paired
    return Sockets((held & unix.keys()) - outside, outside, paired | (connected & held) - outside)


def _stay_inside(pid: int, held: Collection[int]) -> tuple[set[int], set[int]]:
    """The sockets that have no peer, and those that have one in the job."""
    found = {int(row[9]) for row in _rows(pid, "netlink") if len(row) > 9}
    ends = {}
    for row in _rows(pid, "tcp", "tcp6", "udp", "udp6"):
        if len(row) > 9 and (inode := int(row[9])) in held:
            if row[3] in _NO_PEER:
                found.add(inode)
            else:
                ends[row[1].removeprefix(_V4_IN_V6), row[2].removeprefix(_V4_IN_V6)] = inode
    return found, {inode for (here, there), inode in ends.items() if (there, here) in ends}


def _rows(pid: int, *tables: str) -> Iterator[list[str]]:
    for table in tables:
        lines = (procfs.read(f"/proc/{pid}/net/{table}", _LARGEST_TABLE) or "").splitlines()
        yield from (line.split() for line in lines[1:])
