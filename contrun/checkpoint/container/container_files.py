"""What a job wrote inside its container, copied into the run's folder so that it outlives the container."""

import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from contrun.base import copying
from contrun.base.keepalive import Keepalive
from contrun.base.tree import Tree
from contrun.checkpoint.container import layer
from contrun.checkpoint.storage import disk_space
from contrun.code import file_names
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime import changes
from contrun.runtime.docker.container import ContainerJob, Written
from contrun.runtime.docker.files import archives
from contrun.store import events
from contrun.store.durable import remove_tree, sync_folder
from contrun.store.run import Run
from contrun.store.state import Attempt
from contrun.store.writer import Writer

_MOST_REQUESTS = 300  # the engine mounts the container anew for each
_LARGE = 1 << 20


class NotCopied(ContrunError):
    """The container must stay, as it holds the only copy."""


def folder_of(run: Run, attempt: int) -> Path:
    """It holds the files under their paths in the container, and exists only once it is complete."""
    return run.attempt_folder(attempt) / "container"


def copy_out(job: ContainerJob, written: Written, keepalive: Keepalive) -> None:
    """Raises NotCopied, or NoAnswer while the engine is away."""
    folder = folder_of(job.run, job.attempt.number)
    if folder.exists():
        return
    draft = folder.with_name(".container-draft")
    try:
        # Most of the room stays for the job's own saves and their checkpoints.
        spare = disk_space.spare(folder.parent, len(written.paths))
        if written.size > spare / 4:
            raise NotCopied("there is too little room for a copy")
        remove_tree(draft)
        draft.mkdir(mode=0o700)

        def step() -> None:
            keepalive.beat()
            if disk_space.spare(draft) < spare / 2:  # the engine doesn't tell the size of a volume beforehand
                raise NotCopied("there is too little room for a copy")

        _fetch(job, written, draft, step)
        keepalive.beat(3600)
        copying.make_durable(draft)
        draft.rename(folder)
        sync_folder(folder.parent)
    except (NoAnswer, NotCopied):
        raise
    except (ContrunError, OSError, tarfile.TarError) as error:
        raise NotCopied(f"the copy failed: {error}") from error
    finally:
        with suppress(OSError):
            remove_tree(draft)


def _fetch(job: ContainerJob, written: Written, draft: Path, beat: Callable[[], None]) -> None:
    pieces, tree = [*_pieces(written), *written.volumes], Tree({"/": str(draft)}, ("/",))
    if len(pieces) > _MOST_REQUESTS:
        raise NotCopied(f"they lie in {len(pieces):,} places")
    for path, _, chunks in archives(job.run.record.engine, job.reference, pieces):
        layer.unpack(chunks, posixpath.dirname(path), None, tree, beat)
    # An engine that fails within an archive ends it as if it were whole. Only pipes and the like may lack.
    lacking = [path for path in written.paths - written.above_mounts if not os.path.lexists(f"{draft}{path}")]
    if len(lacking) > _MOST_REQUESTS:
        raise NotCopied(f"the engine left out {len(lacking):,} of them")
    for path, size, _ in archives(job.run.record.engine, job.reference, lacking, missing_ok=True):
        if size:
            raise NotCopied(f"the engine left out {path}")


def _pieces(written: Written) -> Iterator[str]:
    """The fewest paths that cover what was written: each new folder whole, and each other file by itself.

    An archive of a folder would also hold the volumes that are mounted in it.
    """
    parents, above_mounts = set(map(posixpath.dirname, written.paths)), written.above_mounts
    whole = written.added - above_mounts
    for path in sorted(written.paths):
        covered = posixpath.dirname(path) in whole
        if not covered and path not in above_mounts and (path in whole or path not in parents):
            yield path


def sizes(run: Run, attempt: int) -> dict[str, int]:
    """The copied files, by their paths in the container."""
    listing = Tree({"/": str(folder_of(run, attempt))}, ("/",)).scan()
    return {path: entry.size for path, entry in listing.items() if entry.kind == "file"}


def notable(files: Mapping[str, int], wrote_elsewhere: bool) -> list[str]:
    """The files that are worth a warning, largest first. Names decide that, and nothing else."""

    def counts(path: str) -> bool:
        if not files[path] or changes.is_housekeeping(path):
            return False
        # Tutorials train into /tmp, but beside results elsewhere its small files are scratch.
        return (
            not (changes.is_scratch(path) and wrote_elsewhere)
            or files[path] >= _LARGE
            or file_names.is_state(path)
        )

    return sorted(filter(counts, files), key=lambda path: (-files[path], path))


def notice_removal(writer: Writer, attempt: Attempt) -> None:
    """Strike off a container that someone has removed, as `docker container prune` does."""
    if attempt.kept and not ContainerJob(writer.run, attempt).exists():
        copy = folder_of(writer.run, attempt.number)
        fate = f"; what it wrote there is in {copy}" if copy.exists() else ", with what it wrote there"
        writer.record(events.Cleared(attempt.number, kept=False))
        writer.warn(
            f"kept-{attempt.number}",
            f"attempt {attempt.number}'s container was removed outside contrun{fate}",
        )
