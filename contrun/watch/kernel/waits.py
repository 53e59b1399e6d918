"""What a sleeping thread waits for, decoded from its `syscall` and `wchan` files in /proc."""

import time
from collections.abc import Mapping

from contrun.watch.evidence import Wait, WaitKind

UNIX_SOCKET = "unix socket"

# name: (x86_64, aarch64). On other machines the wait channel alone is used, and says nothing of timeouts.
_NUMBERS = {
    "read": (0, 63), "write": (1, 64), "open": (2, None), "poll": (7, None), "ioctl": (16, 29),
    "pread64": (17, 67), "readv": (19, 65), "writev": (20, 66), "select": (23, None), "pause": (34, None),
    "nanosleep": (35, 101), "connect": (42, 203), "accept": (43, 202), "sendto": (44, 206),
    "recvfrom": (45, 207), "sendmsg": (46, 211), "recvmsg": (47, 212), "wait4": (61, 260),
    "semop": (65, 193), "msgrcv": (70, 188), "fcntl": (72, 25), "flock": (73, 32), "fsync": (74, 82),
    "rt_sigtimedwait": (128, 137), "rt_sigsuspend": (130, 133), "futex": (202, 98),
    "restart_syscall": (219, 128), "semtimedop": (220, 192), "clock_nanosleep": (230, 115),
    "epoll_wait": (232, None), "waitid": (247, 95), "openat": (257, 56), "pselect6": (270, 72),
    "ppoll": (271, 73), "splice": (275, 76), "epoll_pwait": (281, 22), "accept4": (288, 242),
    "epoll_pwait2": (441, 441), "futex_waitv": (449, 449),
}  # fmt: skip
_NAMES = {
    machine: {numbers[column]: name for name, numbers in _NUMBERS.items()}
    for column, machine in enumerate(("x86_64", "aarch64"))
}

# Which argument is the timeout: a pointer that may be NULL, or milliseconds that may be negative.
_TIMEOUT_POINTER = {
    "futex": 3, "futex_waitv": 3, "semtimedop": 3, "select": 4, "pselect6": 4, "ppoll": 2,
    "epoll_pwait2": 3, "rt_sigtimedwait": 2,
}  # fmt: skip
_SLEEP_POINTER = {"nanosleep": 0, "clock_nanosleep": 2}
_TIMEOUT_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}

# These make a timeout a deadline on some clock. From linux/time.h and linux/futex.h.
_TIMER_ABSTIME, _FUTEX_COMMAND, _FUTEX_WAIT_BITSET, _FUTEX_CLOCK_REALTIME = 1, 0x7F, 9, 256

_ON_DESCRIPTOR = (
    "read", "write", "readv", "writev", "pread64", "splice", "ioctl", "fsync", "fcntl", "flock",
    "connect", "accept", "accept4", "sendto", "recvfrom", "sendmsg", "recvmsg",
)  # fmt: skip
_CHANNELS: tuple[tuple[str, WaitKind], ...] = (
    ("futex", "lock"), ("locks_", "lock"), ("pipe", "pipe"), ("wait_for_partner", "pipe"), ("fifo", "pipe"),
    ("do_wait", "child"), ("nanosleep", "sleep"), ("poll", "poll"), ("select", "poll"), ("tty", "input"),
    ("sk_wait", "network"), ("inet_", "network"), ("unix_", "network"),
)  # fmt: skip


def stack_pointer(syscall: str | None) -> int | None:
    fields = (syscall or "").split()
    return int(fields[-2], 16) if len(fields) >= 3 and fields[-2].startswith("0x") else None


def first_argument(syscall: str) -> int:
    return int(syscall.split()[1], 16)


def timeout_pointers(machine: str) -> dict[int, int]:
    """For each system call whose timeout lies in memory, by number, the argument that points to it."""
    places = _TIMEOUT_POINTER | _SLEEP_POINTER
    names = _NAMES.get(machine, {})
    return {number: places[name] for number, name in names.items() if name in places and number is not None}


def timeout_address(syscall: str, machine: str) -> int:
    """0 if there is none."""
    fields = syscall.split()
    index = timeout_pointers(machine).get(int(fields[0])) if len(fields) == 9 else None
    return 0 if index is None else int(fields[1 + index], 16)


def seconds_left(call: str, syscall: str, timeout: tuple[int, int] | None) -> float | None:
    """The longest that a timed wait can still last. `timeout`: the two numbers that its pointer leads to."""
    arguments = [int(field, 16) for field in syscall.split()[1:7]]
    if call in _TIMEOUT_MILLISECONDS:
        return (arguments[_TIMEOUT_MILLISECONDS[call]] & 0xFFFFFFFF) / 1e3
    if timeout is None or call == "futex_waitv":
        return None
    seconds = timeout[0] + timeout[1] / (1e6 if call == "select" else 1e9)
    if call == "clock_nanosleep" and arguments[1] & _TIMER_ABSTIME:
        seconds -= time.time() if arguments[0] == time.CLOCK_REALTIME else time.monotonic()
    elif call == "futex" and arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET:
        seconds -= time.time() if arguments[1] & _FUTEX_CLOCK_REALTIME else time.monotonic()
    return max(seconds, 0)


def decode(
    state: str, syscall: str | None, channel: str | None, files: Mapping[int, str], machine: str
) -> Wait | None:
    """None for a thread that runs, or of which nothing is known. `files` maps descriptors to their names."""
    if state in "Tt":
        return Wait("stopped")
    if state not in "SDI" or (syscall or "").startswith("running"):
        return None
    fields = (syscall or "").split()
    call = _NAMES.get(machine, {}).get(int(fields[0])) if len(fields) == 9 else None
    arguments = [int(field, 16) for field in fields[1:7]] if call else []
    target = files.get(arguments[0]) if call in _ON_DESCRIPTOR else None
    if state != "S":
        return Wait("disk", call, None, target)
    by_channel = next((kind for part, kind in _CHANNELS if part in (channel or "")), None)
    if call is None:
        return Wait(by_channel) if by_channel else None
    if call == "restart_syscall":  # a wait with a deadline, taken up again after a pause
        return Wait(by_channel or "sleep", call, True)
    return _by_call(call, arguments, target, by_channel)


def _by_call(call: str, arguments: list[int], target: str | None, by_channel: WaitKind | None) -> Wait:
    timed = False
    if call in _TIMEOUT_POINTER:
        timed = arguments[_TIMEOUT_POINTER[call]] != 0
    elif call in _TIMEOUT_MILLISECONDS:
        timed = not arguments[_TIMEOUT_MILLISECONDS[call]] & 0x80000000
    if "nanosleep" in call or ("select" in call and timed and arguments[0] == 0):
        return Wait("sleep", call, True)
    if "poll" in call or "select" in call:
        return Wait("poll", call, timed)
    if call.startswith(("futex", "sem", "msg")) or call in ("flock", "fcntl"):
        return Wait("lock", call, timed, target)
    if call in ("wait4", "waitid"):
        return Wait("child", call, False)
    if call.startswith(("connect", "accept", "send", "recv")) or "socket" in (target or "").split(":")[0]:
        return Wait("network", call, None, target)
    if by_channel == "pipe" or (target or "").startswith("pipe:"):
        return Wait("pipe", call, False, target)
    if (target or "").startswith(("/dev/pts", "/dev/tty")):
        return Wait("input", call, False, target)
    return Wait("other", call, timed if "sig" in call or call == "pause" else None, target)
