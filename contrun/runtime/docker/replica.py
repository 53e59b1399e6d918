"""A second container that is given a running one's files, so that it can be committed at rest.

The containerd image store refuses a whole commit if one file grows while it is read, as any log may.
The engine's archives just end such a file at the size that it had.
"""

import io
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from contrun.base.streams import BLOCK, Chunks
from contrun.errors import ContrunError
from contrun.runtime.docker import commits
from contrun.runtime.docker.engine import LONGEST, calling
from contrun.runtime.docker.files import ADDED, DELETED
from contrun.store.run import Run

Archive = Callable[[str], AbstractContextManager[Iterable[bytes] | None]]
"""From a path to the blocks of its tar stream; None if it has gone."""


@contextmanager
def replica(
    run: Run, container: str, changed: Mapping[str, int], step: Callable[[], None]
) -> Iterator[tuple[str, set[str]]]:
    """A container of the same image with these changes, and the paths that reached it whole."""
    deleted = sorted(path for path, kind in changed.items() if kind == DELETED)
    with calling(run.record.engine, "copy the container's files", LONGEST) as api:
        found = api.inspect_container(container)
        changes = Changes(changed, [one["Destination"] for one in found["Mounts"]])
        with commits.opened(run, found["Image"], ("rm", "-rf", "--", *deleted)) as twin:
            if deleted:
                api.start(twin)
                if api.wait(twin, timeout=600)["StatusCode"]:
                    raise ContrunError("the files that the job deleted can't be deleted in a copy")
            with calling(run.record.engine, "read a container's files", LONGEST) as reader:
                try:
                    api.put_archive(twin, "/", changes.blocks(partial(_archive, reader, container), step))
                except tarfile.TarError as error:
                    raise ContrunError("a file shrank or went while it was read") from error
            yield twin, changes.sent


@contextmanager
def _archive(api: Any, container: str, path: str) -> Iterator[Iterable[bytes] | None]:
    """The SDK's own call can't hang up half-way, and the engine keeps the container locked until then."""
    url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
    plain = {"Accept-Encoding": "identity"}
    with api.get(url, params={"path": path}, headers=plain, stream=True, timeout=api.timeout) as reply:
        if not reply.ok and reply.status_code != 404:
            raise ContrunError(f"the Docker engine refused to read {path}: {reply.text.strip()}")
        yield reply.iter_content(BLOCK) if reply.ok else None


class Changes:
    """Joins the engine's archives of the changed paths into one that holds nothing else."""

    def __init__(self, changed: Mapping[str, int], mounts: Iterable[str]) -> None:
        self._wanted = {path: kind for path, kind in changed.items() if kind != DELETED}
        self._mounts = tuple(mounts)
        self.sent: set[str] = set()

    def blocks(self, archive: Archive, step: Callable[[], None]) -> Iterator[bytes]:
        for path in sorted(self._wanted):
            if path not in self.sent:
                with archive(path) as chunks:
                    for block in self._members(path, chunks) if chunks else ():
                        step()
                        yield block
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _members(self, path: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A new folder comes in one piece. Any other's archive would bring the image's files or a volume."""
        whole = self._wanted[path] == ADDED and not any(one.startswith(f"{path}/") for one in self._mounts)
        base = posixpath.dirname(path)
        with tarfile.open(fileobj=io.BufferedReader(Chunks(chunks)), mode="r|", bufsize=1 << 16) as tar:
            for member in tar:
                name = posixpath.join(base, member.name)
                if name in self._wanted and name not in self.sent:
                    content = tar.extractfile(member) if member.isfile() else None
                    yield _header(member, base)
                    while content and (block := content.read(BLOCK)):
                        yield block
                    if content and member.size % tarfile.BLOCKSIZE:
                        yield bytes(-member.size % tarfile.BLOCKSIZE)
                    self.sent.add(name)
                if not whole:
                    return


def _header(member: tarfile.TarInfo, base: str) -> bytes:
    member.name = posixpath.join(base, member.name).lstrip("/")
    if member.islnk():
        member.linkname = posixpath.join(base, member.linkname).lstrip("/")
    member.pax_headers = {key: one for key, one in member.pax_headers.items() if not key.endswith("path")}
    return member.tobuf(tarfile.PAX_FORMAT)
