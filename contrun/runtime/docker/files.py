"""Reading a container's own files through the engine, also once it has ended."""

import io
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from contrun.runtime.docker.engine import LONGEST, answering, calling, client
from contrun.runtime.job import File

ADDED, DELETED = 1, 2

_MOST_NUMBERED = 16
_LARGEST_LOG = 8 << 20


def changes(endpoint: str | None, container: str) -> tuple[dict[str, int], list[str]]:
    """Each path that differs from the image with the kind of its change, and the mount points."""
    with calling(endpoint, "list a container's changes", 1800) as api:
        points = [one["Destination"] for one in api.inspect_container(container)["Mounts"]]
        return {one["Path"]: one["Kind"] for one in api.diff(container) or ()}, points


def archives(
    endpoint: str | None, container: str, paths: Iterable[str], missing_ok: bool = False
) -> Iterator[tuple[str, int, Iterator[bytes]]]:
    """For each path its size, and a tar stream that must be read before the next is asked for."""
    from docker.errors import NotFound

    with calling(endpoint, "read a container's files", LONGEST) as api:
        for path in paths:
            with suppress(*[NotFound] * missing_ok):
                chunks, status = api.get_archive(container, path)
                yield path, status["size"], _answering(chunks)


def whole(endpoint: str | None, container: str) -> Iterator[bytes]:
    with calling(endpoint, "read an image", LONGEST) as api:
        yield from api.export(container)


def _answering(chunks: Iterator[bytes]) -> Iterator[bytes]:
    with answering("read a container's files"):
        yield from chunks


def logs(endpoint: str | None, container: str, patterns: Callable[[str], Iterable[str]]) -> Iterator[File]:
    """See `Job.logs_inside`. The engine resolves links within the container."""
    from docker.errors import APIError

    with suppress(APIError), answering("copy a log out of the container"):
        api = client(endpoint)
        for path in patterns(api.inspect_container(container)["Config"]["WorkingDir"] or "/"):
            numbers = range(1, _MOST_NUMBERED + 1) if "*" in path else (1,)
            with suppress(APIError, tarfile.TarError):  # the first that is missing ends the series
                for numbered in (path.replace("*", str(number)) for number in numbers):
                    chunks, status = api.get_archive(container, numbered)
                    # Go marks folders, links and devices in the upper bits of a mode.
                    if status and status["mode"] >> 19 == 0 and status["size"] <= _LARGEST_LOG:
                        yield from _unpacked(b"".join(chunks))


def _unpacked(archive: bytes) -> Iterator[File]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            if member.isfile() and (file := files.extractfile(member)):
                yield member.name, member.mtime, file.read()
