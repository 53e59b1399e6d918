"""The flight recorder: one line of JSON for each sample, synced so that a hard reset keeps the last ones."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contrun.base.records import from_data, to_data
from contrun.store.durable import sync_folder, write_bytes
from contrun.store.run import Run

LARGEST = 4 << 20
_LONGEST_SAMPLE = 3000  # bytes, with sixteen GPUs


@dataclass(frozen=True)
class GpuSample:
    uuid: str
    use: float | None = None  # percent
    memory: int | None = None  # bytes in use on the card
    temperature: float | None = None
    power: float | None = None  # watts
    throttled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    time: float  # seconds since the epoch
    attempt: int
    cpu: float | None = None  # cores in use
    memory: int | None = None  # bytes
    shm: int | None = None
    read: float | None = None  # bytes a second, from and to disk
    written: float | None = None
    network: float | None = None  # bytes a second, both ways
    processes: int | None = None
    step: int | None = None
    epoch: int | None = None
    loss: float | None = None  # None while it is NaN
    nan: bool = False
    gpus: tuple[GpuSample, ...] = ()


def _path(run: Run) -> Path:
    return run.path / "samples.jsonl"


def _encode(sample: Sample) -> bytes:
    def brief(data: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in data.items() if value not in (None, []) and value is not False}

    data = to_data(sample)
    data["gpus"] = [brief(gpu) for gpu in data["gpus"]]
    return json.dumps(brief(data), separators=(",", ":")).encode() + b"\n"


def _lines(data: bytes) -> list[bytes]:
    """The lines that look whole. A power cut leaves torn lines and runs of NULs."""
    lines = data.replace(b"\0", b"\n").split(b"\n")
    return [line for line in lines if line.startswith(b'{"time":') and b',"attempt":' in line]


def read_samples(run: Run, last: int | None = None) -> list[Sample]:
    """Oldest first, over all attempts. `last` reads only that many from the end, which is far cheaper."""
    try:
        with open(_path(run), "rb") as file:
            if last is not None:
                file.seek(max(os.fstat(file.fileno()).st_size - (last + 4) * _LONGEST_SAMPLE, 0))
            lines = _lines(file.read())
    except FileNotFoundError:
        return []
    samples = []
    for line in lines if last is None else lines[-last - 1 :]:
        with suppress(ValueError):
            samples.append(from_data(Sample, json.loads(line)))
    return samples if last is None else samples[-last:]


def append(run: Run, samples: Iterable[Sample], largest: int = LARGEST) -> None:
    """Add samples durably. It may block on the disk."""
    path = _path(run)
    with open(path, "a+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write((b"\n" if torn else b"") + b"".join(map(_encode, samples)))
        os.fdatasync(file.fileno())
    if not size:
        sync_folder(run.path)
    if size > largest:
        write_bytes(path, b"\n".join(thin(_lines(path.read_bytes()))) + b"\n")


def thin(lines: Sequence[bytes]) -> list[bytes]:
    """About half the lines: the newest quarter whole, and the rest spread evenly over their span of time."""
    recent = len(lines) // 4
    old = lines[: len(lines) - recent]
    times = [float(line[8 : line.index(b",")]) for line in old]
    spacing = (max(times) - min(times)) / max(recent, 1) or 1
    # Thinning by time, not by count, keeps the first day as detailed as the last.
    kept: dict[int, bytes] = {}
    for when, line in zip(times, old, strict=True):
        kept.setdefault(int((when - times[0]) // spacing), line)
    return [*kept.values(), *lines[len(old) :]]
