"""The images that ship with contrun. Each is a folder with a Dockerfile, and a spec beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from contrun.errors import UsageError

SPEC = "contrun.yaml"


@dataclass(frozen=True)
class Shipped:
    name: str
    holds: str
    cuda: str | None
    cards: str  # those that it has native code for
    tested: bool  # the test suite builds and runs it, on a stand-in for its base

    @property
    def folder(self) -> Path:
        package = Path(__file__).parents[1]
        # A wheel carries the images inside the package, and a checkout beside it.
        return (
            next(top for top in (package, package.parent) if (top / "images").is_dir()) / "images" / self.name
        )

    @property
    def base(self) -> str:
        lines = (self.folder / "Dockerfile").read_text().splitlines()
        return next(line.removeprefix("ARG BASE=") for line in lines if line.startswith("ARG BASE="))


SHIPPED = (
    Shipped("tf1.4-gpu", "TensorFlow 1.4.0, Python 2.7", "8.0", "Kepler to Pascal", True),
    Shipped("tf1.4-cpu", "TensorFlow 1.4.0, Python 2.7", None, "none", True),
    Shipped("tf1.15-ampere", "NVIDIA's TensorFlow 1.15.5, Python 3.8", "12.1", "Pascal to Hopper", False),
    Shipped("kaldi", "Kaldi, with what its recipes call", "12.6", "Maxwell to Hopper", False),
    Shipped("deepspeech", "DeepSpeech 0.9.3, TensorFlow 1.15", "10.0", "Kepler to Turing", False),
    Shipped("pytorch", "PyTorch 2.7.1, Python 3.11", "12.6", "Maxwell to Hopper", False),
)


def template_names() -> Sequence[str]:
    return [one.name for one in SHIPPED]


def template_files(name: str) -> Mapping[str, str]:
    """The spec, and the image's own files under `image/`, by their paths in a new project."""
    shipped = next((one for one in SHIPPED if one.name == name), None)
    if shipped is None:
        raise UsageError(f"there is no template {name!r}", f"choose one of {', '.join(template_names())}")
    files = {f"image/{path.name}": path for path in sorted(shipped.folder.iterdir()) if path.is_file()}
    files[SPEC] = shipped.folder.with_name(f"{name}.yaml")
    return {target: path.read_text() for target, path in files.items()}
