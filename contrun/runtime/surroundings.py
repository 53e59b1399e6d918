"""What an attempt ran on: machine, driver, cards, engine, image and packages."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contrun.base.records import from_data
from contrun.runtime.packages import Python
from contrun.store.durable import read_json
from contrun.store.run import Run

FILE = "surroundings.json"


@dataclass(frozen=True)
class ImageFacts:
    id: str
    digests: tuple[str, ...] = ()  # REPOSITORY@sha256:..., by which it can be pulled again
    layers: str = ""  # a hash of its files, which unlike the id is the same in every kind of image store
    base: str | None = None  # the id of the image that `setup` started from
    base_digests: tuple[str, ...] = ()

    def same_as(self, other: "ImageFacts") -> bool:
        return self.id == other.id or bool(self.layers and self.layers == other.layers)


@dataclass(frozen=True)
class GpuFacts:
    uuid: str
    name: str = ""
    capability: str | None = None
    memory: int | None = None


@dataclass(frozen=True)
class LiveCode:
    """Where git had a live folder when the attempt started."""

    commit: str | None = None
    changes: tuple[str, ...] = ()
    patch: str = ""


@dataclass(frozen=True)
class Surroundings:
    """None stands for what wasn't found out."""

    contrun: str | None = None
    host: str | None = None
    kernel: str | None = None
    processor: str | None = None
    engine: str | None = None
    driver: str | None = None
    driver_cuda: str | None = None
    gpus: tuple[GpuFacts, ...] | None = None
    image: ImageFacts | None = None
    pythons: tuple[Python, ...] | None = None
    live_code: LiveCode | None = None


def load(run: Run, number: int) -> Surroundings:
    return from_data(Surroundings, read_json(run.attempt_folder(number) / FILE) or {})


def processor() -> str:
    """Its model decides which instructions a numerical library uses, and so the last bits of a result."""
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as file:
        if model := re.search(r"(?m)^model name\s*:\s*(.+)", file.read(2048)):
            return model[1].strip()
    return os.uname().machine
