"""What the kernel says of sockets: the bytes that they move, and their peers."""

import socket
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from contrun.watch.kernel import procfs

# From linux/sock_diag.h, linux/inet_diag.h, linux/unix_diag.h and linux/tcp.h.
_SOCK_DIAG, _BY_FAMILY, _DUMP, _TCP_INFO = 4, 20, 0x301, 2
_CONNECTED = 0xFFF & ~(1 << 6 | 1 << 10)  # all states but TIME_WAIT and LISTEN
_HEADER, _MESSAGE_SIZE, _INODE_AT, _BYTES_AT = struct.Struct("=IHHII"), 72, 68, 120
_SHOW_PEER, _PEER = 4, 2
_V4_IN_V6 = bytes(10) + b"\xff\xff"


class Connection(NamedTuple):
    here: bytes  # port and address
    there: bytes
    moved: int  # bytes so far


def namespace_bytes(pid: int) -> tuple[int, int]:
    """Bytes so far on all interfaces that a process can see, and on loopback alone."""
    outside = loopback = 0
    for line in (procfs.read(f"/proc/{pid}/net/dev", 256 << 10) or "").splitlines()[2:]:
        name, _, rest = line.partition(":")
        counters = rest.split()
        if len(counters) > 8 and name.strip() == "lo":
            loopback = int(counters[0])
        elif len(counters) > 8:
            outside += int(counters[0]) + int(counters[8])
    return outside + loopback, loopback


def socket_inodes(files: Collection[str]) -> set[int]:
    return {int(target[8:-1]) for target in files if target.startswith("socket:[")}


def unix_peers() -> dict[int, int]:
    """The other end of each Unix socket of this network namespace, by inode, if the kernel will say."""
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        request = struct.pack("=BxxxIII8x", socket.AF_UNIX, _CONNECTED, 0, _SHOW_PEER)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        ends = (struct.unpack_from("=4xI10xHI", one) for one in _replies(kernel) if len(one) >= 24)
        return {inode: peer for inode, kind, peer in ends if kind == _PEER}
    return {}


def tcp_connections() -> dict[int, Connection] | None:
    """Each TCP connection of this network namespace, by inode. None if the kernel won't say.

    A job on the host's network has no interface of its own, so its sockets are the only measure.
    """
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        found: dict[int, Connection] = {}
        for family in (socket.AF_INET, socket.AF_INET6):
            request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _CONNECTED)
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            found.update(_connection(message) for message in _replies(kernel))
        return found
    return None


def _replies(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        data = kernel.recv(64 << 10)
        while data:
            length, kind, *_ = _HEADER.unpack_from(data)
            if kind != _BY_FAMILY:
                if error := struct.unpack_from("=i", data, _HEADER.size)[0]:
                    raise OSError(-error, "sock_diag refused")
                return
            yield data[_HEADER.size : length]
            data = data[length + 3 & ~3 :]


def _connection(message: bytes) -> tuple[int, Connection]:
    (inode,) = struct.unpack_from("=I", message, _INODE_AT)
    port, peer_port, *addresses = struct.unpack_from("=4x2s2s16s16s", message)
    address, peer = (one.removeprefix(_V4_IN_V6).ljust(16, b"\0") for one in addresses)
    here, there = port + address, peer_port + peer
    at = _MESSAGE_SIZE
    while at + 4 <= len(message):
        length, kind = struct.unpack_from("=HH", message, at)
        if kind == _TCP_INFO and length >= 4 + _BYTES_AT + 16:
            return inode, Connection(here, there, sum(struct.unpack_from("=QQ", message, at + 4 + _BYTES_AT)))
        at += max(length + 3 & ~3, 4)
    return inode, Connection(here, there, 0)
