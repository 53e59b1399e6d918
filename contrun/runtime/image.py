"""What contrun needs to know of an image, looked up once for each image id."""

import io
import re
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from contrun.errors import ContrunError
from contrun.records import from_data, to_data
from contrun.runtime import frameworks, sidecar
from contrun.runtime.engine import answering, client, explanation
from contrun.runtime.frameworks import Framework
from contrun.store.durable import read_json, write_json
from contrun.store.home import Home


@dataclass(frozen=True)
class Image:
    id: str
    entrypoint: tuple[str, ...] = ()
    workdir: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    volumes: tuple[str, ...] = ()
    has_shell: bool = True
    passwd: str = ""
    group: str = ""
    frameworks: tuple[Framework, ...] | None = None  # None until a run with GPUs has had them asked

    @property
    def cuda(self) -> str | None:
        """The CUDA version that NVIDIA's base images, and those built on them, declare."""
        required = re.search(r"cuda>=([\d.]+)", self.env.get("NVIDIA_REQUIRE_CUDA", ""))
        return self.env.get("CUDA_VERSION") or (required[1] if required else None)


def find(home: Home, endpoint: str | None, reference: str, for_gpus: bool = False) -> Image | None:
    """The image that a tag or id names now, or None if the engine doesn't have it.

    `for_gpus` also asks its frameworks which cards they run on, which takes some seconds the first time.
    """
    from docker.errors import APIError, NotFound

    try:
        with answering("look up an image"):
            found = client(endpoint).inspect_image(reference)
    except NotFound:
        return None
    except APIError as error:
        raise ContrunError(
            f"the engine refuses the image name {reference!r}: {explanation(error)}",
            "write it as NAME:TAG in lower case, such as pytorch/pytorch:latest",
        ) from error
    known = remembered(home, found["Id"])
    image = known or _examine(home, endpoint, found)
    if for_gpus and image.frameworks is None and image.has_shell:
        image = replace(image, frameworks=frameworks.ask(endpoint, image.id, home.path))
    if image != known:
        with suppress(OSError):
            _cached(home, image.id).parent.mkdir(exist_ok=True)
            write_json(_cached(home, image.id), to_data(image), sync=False)
    return image


def _examine(home: Home, endpoint: str | None, found: Mapping[str, Any]) -> Image:
    config = found.get("Config") or {}
    with sidecar.created(endpoint, found["Id"], ["true"], sidecar.labels(home.path)) as container:
        shell, passwd, group = (
            _read(endpoint, container, one) for one in ("/bin/sh", "/etc/passwd", "/etc/group")
        )
    return Image(
        id=found["Id"],
        entrypoint=tuple(config.get("Entrypoint") or ()),
        workdir=config.get("WorkingDir") or "",
        env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
        volumes=tuple(config.get("Volumes") or ()),
        has_shell=shell is not None,
        passwd=(passwd or b"").decode(errors="replace"),
        group=(group or b"").decode(errors="replace"),
    )


def _cached(home: Home, image_id: str) -> Path:
    return home.path / "cache" / "images" / image_id.replace(":", "-")


def remembered(home: Home, image_id: str | None) -> Image | None:
    """What `find` learned earlier, without a call to the engine."""
    data = read_json(_cached(home, image_id)) if image_id else None
    return from_data(Image, data) if data else None


def _read(endpoint: str | None, container: str, path: str) -> bytes | None:
    """A file's content; empty for a symlink, and None if there is nothing at `path`."""
    from docker.errors import NotFound

    try:
        stream, _ = client(endpoint).get_archive(container, path)
    except NotFound:
        return None
    with tarfile.open(fileobj=io.BytesIO(b"".join(stream))) as archive:
        member = archive.next()
        file = archive.extractfile(member) if member and member.isfile() else None
        return file.read() if file else b""
