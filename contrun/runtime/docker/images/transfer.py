"""Images to and from the files that `docker save` writes."""

from collections.abc import Iterator
from pathlib import Path

from contrun.errors import ContrunError
from contrun.runtime.docker.engine import LONGEST, calling


def saved(endpoint: str | None, image_id: str) -> Iterator[bytes]:
    with calling(endpoint, "save an image", LONGEST) as api:
        yield from api.get_image(image_id)


def load(endpoint: str | None, file: Path, image_id: str) -> str:
    """Return its id here. An engine with another kind of image store gives it another one."""
    with calling(endpoint, "load an image", LONGEST) as api, file.open("rb") as data:
        for line in api.load_image(data):
            if "error" in line:
                raise ContrunError(
                    f"the image in {file} can't be loaded: {line['error']}", "run `contrun doctor`"
                )
            if line.get("stream", "").startswith("Loaded image ID:"):
                image_id = line["stream"].split()[-1]
    return image_id
