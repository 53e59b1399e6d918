"""NVML through a child process that can be abandoned: its calls take no timeout, and can hang for good."""

import importlib.util
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from contrun.base.records import from_data
from contrun.gpu import stuck
from contrun.gpu.cards import Failure, Reading

_SAMPLER = os.path.join(os.path.dirname(__file__), "sampler.py")
_RETRY_SECONDS = 5.0

NO_ANSWER = Failure(
    "no_answer",
    "the NVIDIA driver does not answer",
    "if `nvidia-smi` hangs too, look for Xid lines in `dmesg`; the machine may need a reboot",
)
_FAILURES = {
    12: Failure(
        "no_library",
        "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
        "install the NVIDIA driver until `nvidia-smi` works, or run without GPUs (`gpus: 0`)",
    ),
    9: Failure(
        "no_driver",
        "the NVIDIA driver is installed but not loaded",
        "load it with `sudo modprobe nvidia`, or reboot; after a kernel upgrade, reinstall the driver",
    ),
    18: Failure(
        "mismatch",
        "the NVIDIA library and the loaded driver are of different versions",
        "the driver was upgraded while in use: reboot the machine",
    ),
    4: Failure(
        "no_permission",
        "you have no permission to use the NVIDIA devices",
        "join the group that `ls -l /dev/nvidiactl` shows, and log in again",
    ),
}


def _failure(code: int, text: str) -> Failure:
    return _FAILURES.get(code) or Failure("unknown", f"NVML failed: {text}", "see what `nvidia-smi` says")


class Probe:
    """Keeps one child that reads every card each `interval`. After `patience` of silence it says so.

    Given the UUIDs to `focus` on, it reads the other cards only twice a minute, and for `fresh`.
    """

    def __init__(self, interval: float = 1.0, patience: float = 20.0, focus: Sequence[str] = ()) -> None:
        self._interval, self._focus = interval, list(focus)
        self._patience = patience
        self._child: subprocess.Popen[bytes] | None = None
        self._reading: Reading | None = None
        self._buffer = b""
        self._heard = 0.0
        self._closed = self._waited_in_vain = False
        self._stuck: list[stuck.Stuck] = []
        self._start()

    def latest(self) -> Reading | None:
        """The newest reading, or None while an answer is pending. Never blocks."""
        self._receive()
        now = time.monotonic()
        if not all(one.lasts() for one in self._stuck):
            self._stuck = []
            self._end_child()  # the next one asks the cards that this one had to skip
        if self._child is None and not self._closed and now - self._heard > _RETRY_SECONDS:
            self._start()
        limit = self._patience + self._interval
        if now - self._heard > limit:
            # The stuck child stays: it answers if the driver comes back, and a second would only stick too.
            return Reading(error=NO_ANSWER, taken=now)
        if self._reading and not self._reading.error and now - self._reading.taken > limit:
            return None  # it sat in the pipe while nobody asked
        return self._reading

    def fresh(self, seconds: float) -> Reading:
        """A reading begun after this call, waiting at most `seconds` for it."""
        asked = time.monotonic()
        self._receive()
        if self._child is None and not self._closed:
            self._start()
        if self._child and self._child.stdin:
            with suppress(OSError):
                os.write(self._child.stdin.fileno(), b"\n")
        while True:
            if self._reading and self._reading.taken >= asked:
                return self._reading
            left = asked + seconds - time.monotonic()
            if left <= 0 or self._child is None or self._child.stdout is None:
                self._waited_in_vain = seconds >= 1
                return Reading(error=NO_ANSWER, taken=asked)
            poll = select.poll()
            poll.register(self._child.stdout, select.POLLIN)
            poll.poll(left * 1000)
            self._receive()

    def close(self) -> None:
        self._closed = True
        self._end_child()

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        self._heard, self._buffer = time.monotonic(), b""
        self._stuck = stuck.recall()
        if any(not one.indices for one in self._stuck):
            self._fail(NO_ANSWER)
            return
        skipped = [index for one in self._stuck for index in one.indices]
        binding = importlib.util.find_spec("pynvml")
        folder = os.path.dirname(binding.origin) if binding and binding.origin else ""
        settings = {
            "library_folder": folder,
            "interval": self._interval,
            "focus": self._focus,
            "skip": skipped,
        }
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", _SAMPLER, json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            self._fail(_failure(0, f"its reader could not start ({error.strerror})"))
            return
        for pipe in (self._child.stdin, self._child.stdout):
            assert pipe is not None
            os.set_blocking(pipe.fileno(), False)

    def _fail(self, failure: Failure) -> None:
        self._reading = Reading(error=failure, taken=time.monotonic())

    def _receive(self) -> None:
        if self._child is None or self._child.stdout is None:
            return
        ended = False
        with suppress(BlockingIOError):
            while not ended:
                chunk = os.read(self._child.stdout.fileno(), 1 << 16)
                self._buffer, self._heard, ended = self._buffer + chunk, time.monotonic(), not chunk
        *lines, self._buffer = self._buffer.split(b"\n")
        # The library itself may print to stdout, as its stub does.
        answer = next((line for line in reversed(lines) if line.startswith(b'{"')), None)
        if answer:
            data = json.loads(answer)
            if "code" in data:
                self._fail(_failure(data["code"], data["text"]))
                ended = True
            else:
                self._reading = from_data(Reading, data)
        if ended:
            if self._reading is None:
                self._fail(_failure(0, "its reader crashed"))
            self._end_child()

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child is None:
            return
        child.kill()
        for pipe in (child.stdin, child.stdout):
            assert pipe is not None
            pipe.close()
        try:
            child.wait(0.5 if self._closed else 0)
        except subprocess.TimeoutExpired:
            if self._closed:
                self._remember(child.pid)

    def _remember(self, pid: int) -> None:
        """Note what holds a child that won't die. One that was answering is only slow to exit."""
        reading = self.latest()
        silent = {card.index for card in reading.cards if card.unresponsive} if reading else set()
        if silent or (reading.error == NO_ANSWER if reading else self._waited_in_vain):
            stuck.remember(pid, tuple(silent))


def read(seconds: float = 10.0) -> Reading:
    """One reading. If NVML fails or takes longer than `seconds`, its `error` says so."""
    with Probe(interval=3600) as probe:
        return probe.fresh(seconds)
