"""The Python packages of an image, listed once in a container of their own."""

from contextlib import suppress
from pathlib import Path

from contrun.base.deadline import within
from contrun.base.records import from_data, to_data
from contrun.errors import ContrunError
from contrun.runtime.docker import image, sidecar
from contrun.runtime.docker.engine import answering, connect, explanation
from contrun.runtime.image import Image, remembered
from contrun.runtime.packages import Python, listing_command, parse
from contrun.store.durable import read_json, write_json
from contrun.store.home import Home
from contrun.store.locks import Lock

_DEADLINE = 60
_IN_IMAGES = "/opt/*/bin/python /opt/*/envs/*/bin/python /venv/bin/python /root/*conda*/envs/*/bin/python"


def _cache(home: Home, image_id: str) -> Path:
    return home.path / "cache" / "packages" / image_id.replace(":", "-")


def _listed(home: Home, image_id: str) -> tuple[Python, ...] | None:
    data = read_json(_cache(home, image_id))
    return None if data is None else tuple(from_data(Python, one) for one in data)


def of_image(home: Home, endpoint: str | None, image_id: str) -> tuple[Python, ...]:
    """Listed once for each image, in a container of its own: not even a sweep's runs do it twice."""
    lock = Lock.take(home.lock_folder(f"packages-{image_id[-16:]}"), _DEADLINE)
    try:
        if (known := _listed(home, image_id)) is not None:
            return known
        found = remembered(home, image_id) or image.find(home, endpoint, image_id)
        if found is None:
            raise ContrunError(f"the engine has no image {image_id}")
        listed = (
            within(_DEADLINE, "listing packages", lambda: _list(home, endpoint, found))
            if found.has_shell
            else ()
        )
        with suppress(OSError):
            _cache(home, image_id).parent.mkdir(exist_ok=True)
            write_json(_cache(home, image_id), to_data(listed), sync=False)
        return listed
    finally:
        if lock:
            lock.release(remove=True)


def _list(home: Home, endpoint: str | None, found: Image) -> tuple[Python, ...]:
    from docker.errors import APIError

    argv = listing_command(_IN_IMAGES)
    # The engine removes it by itself, should this process be gone by the time it ends.
    settings = {"AutoRemove": True}
    try:
        with (
            answering("list an image's packages"),
            connect(endpoint) as api,
            sidecar.created(endpoint, found.id, argv, sidecar.labels(home.path), settings) as container,
        ):
            stream = api.attach(container, stream=True)
            api.start(container)
            output = b"".join(stream).decode(errors="replace")
    except APIError as error:
        raise ContrunError(f"can't list the image's packages: {explanation(error)}") from error
    if not output.endswith("end\n"):
        raise ContrunError("the listing of the image's packages was cut short")
    return parse(output)
