"""A stand-in NVML: a real shared library that the real binding loads, with cards that a test can change.

    def test_something(nvml):            # four idle Pascal cards, on LD_LIBRARY_PATH for this test
        nvml.reset(2)                    # or two
        nvml.occupy(0)                   # a stranger's process
        nvml.set(1, utilisation=100, memory_utilisation=0, power=70, throttle=["thermal"])
        nvml.lose(1)

Changes reach running processes at their next call. Give `nvml.env` to a process with its own environment.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

GB = 1 << 30
HANG = -1
UNSUPPORTED, NO_PERMISSION, NOT_LOADED, MISSING, LOST, MISMATCH, UNKNOWN = 3, 4, 9, 13, 15, 18, 999

_SOURCE = Path(__file__).with_suffix(".c")
_SYSTEM, _SLICES = -1, 100
_THROTTLES = {"idle": 0x01, "power": 0x04, "slowdown": 0x08, "thermal": 0x20, "brake": 0x80}
_KINDS = {"C": 1, "G": 2, "C+G": 3}
_ENCODE = {
    "capability": lambda pair: f"{pair[0]} {pair[1]}",
    "power": lambda watts: int(watts * 1000),
    "power_limit": lambda watts: int(watts * 1000),
    "throttle": lambda names: sum(_THROTTLES[name] for name in names),
    "compute_mode": {"default": 0, "prohibited": 2, "exclusive": 3}.get,
    "persistence": int,
    "cuda": lambda text: int(text.split(".")[0]) * 1000 + int(text.split(".")[1]) * 10,
    "needs_reset": int,
    "brand": {"tesla": 2, "geforce": 5, "nvidia": 14}.get,
    "processes": lambda found: "".join("{}:{}:{:d}:{}:{},".format(*one) for one in found),
}
_IDLE = {
    "name": "NVIDIA GeForce GTX 1080 Ti",
    "capability": (6, 1),
    "memory_total": 11 * GB,
    "memory_used": 4 << 20,  # without the processes, whose memory the library adds
    "memory_reserved": 0,
    "brand": "geforce",
    "numa_node": None,
    "needs_reset": None,
    "utilisation": 0,
    "memory_utilisation": 0,
    "temperature": 35,
    "power": 15,
    "power_limit": 250,
    "throttle": ["idle"],
    "compute_mode": "default",
    "persistence": True,
    "ecc_errors": None,
    "processes": (),
}


def _library():
    """Compiled once for each version of the source."""
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]
    built = Path(tempfile.gettempdir(), f"contrun-nvml-{os.getuid()}-{digest}.so")
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        subprocess.run(["cc", "-shared", "-fPIC", "-O1", "-o", partial, _SOURCE, "-ldl"], check=True)
        partial.rename(built)
    return built


class Nvml:
    def __init__(self, count=4):
        # Not under pytest's own folder, which other Unix users can't enter.
        self.folder = Path(tempfile.mkdtemp(prefix="nvml-"))
        self.folder.chmod(0o755)
        os.chmod(shutil.copy(_library(), self.folder / "libnvidia-ml.so.1"), 0o755)
        self.env = {"LD_LIBRARY_PATH": str(self.folder)}
        self.reset(count)

    def reset(self, count=4, driver="535.183.01", cuda="12.2", **fields):
        """Start again with `count` idle cards. `fields` are as for `set`."""
        self.uuids = [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}" for index in range(count)]
        self._devices = {index: {**_IDLE, "uuid": one, **fields} for index, one in enumerate(self.uuids)}
        self._devices[_SYSTEM] = {"count": count, "driver": driver, "cuda": cuda, "xids": 0}
        self._write()

    def set(self, card, **fields):
        """Change fields, named as in `Card`, of an index or UUID. None makes a field unsupported."""
        assert fields.keys() <= _IDLE.keys(), f"the fields are {list(_IDLE)}"
        self._update(card, fields)

    def occupy(self, card, pid=None, memory=GB, linger=False, kind="C", utilisation=0):
        """List a process, by default the test's own, until it exits or, with `linger`, for good."""
        pid = pid or os.getpid()
        entry = (pid, memory, linger or not os.path.exists(f"/proc/{pid}"), _KINDS[kind], utilisation)
        others = [one for one in self._device(card)["processes"] or () if one[0] != pid]
        self.set(card, processes=[*others, entry])

    def vacate(self, card):
        self.set(card, processes=())

    def fail(self, card, code, call="all"):
        """Make one C function, or all, return `code` for a card, or for the whole driver if that is None."""
        self._update(card, {call: code})

    def lose(self, card):
        self.fail(card, LOST)

    def hang(self, card=None):
        self.fail(card, HANG)

    def mend(self, card=None):
        self.fail(card, 0)

    def xid(self, card, number):
        """Raise an Xid. Like the real thing, it reaches only probes that are already listening."""
        count = self._devices[_SYSTEM]["xids"]
        self._update(None, {f"xid{count}": f"{self._key(card)} {number}", "xids": count + 1})

    def split(self, card, slices, memory=5 * GB):
        """Turn MIG on, and return the UUIDs of the slices."""
        index = self._key(card)
        uuids = [f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{index}:{slot}')}" for slot in range(slices)]
        for slot, one in enumerate(uuids):
            piece = {"uuid": one, "name": "MIG 1g.5gb", "memory_total": memory, "processes": ()}
            self._devices[(index + 1) * _SLICES + slot] = piece
        self._update(card, {"slices": 7, "utilisation": None})
        return uuids

    def close(self):
        shutil.rmtree(self.folder)

    def _key(self, card):
        if isinstance(card, str):
            return next(key for key, device in self._devices.items() if device.get("uuid") == card)
        return _SYSTEM if card is None else card

    def _device(self, card):
        return self._devices[self._key(card)]

    def _update(self, card, fields):
        self._device(card).update(fields)
        self._write()

    def _write(self):
        lines = [
            f"\n{key}.{name} {_ENCODE.get(name, str)(value)}"
            for key, device in self._devices.items()
            for name, value in device.items()
            if value is not None
        ]
        partial = self.folder / "cards.new"
        partial.write_text("".join(lines) + "\n")
        partial.chmod(0o644)
        partial.rename(self.folder / "cards")


@pytest.fixture
def nvml(monkeypatch):
    stand_in = Nvml()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in.folder), prepend=os.pathsep)
    yield stand_in
    stand_in.close()
