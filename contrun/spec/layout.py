"""Where the job's paths lead, as far as the spec alone can tell."""

import posixpath

from contrun.base.tree import is_under
from contrun.spec.model import WORK, Spec, Volume


def job_path(spec: Spec, path: str = ".") -> str:
    """The absolute form of a path that the job gives from its workdir. An image's WORKDIR aside."""
    return posixpath.normpath(posixpath.join(WORK, spec.workdir or "", path))


def volume_at(spec: Spec, path: str) -> Volume | None:
    """The innermost volume that holds an absolute path of the job's."""
    holding = (volume for volume in spec.volumes if is_under(path, volume.target))
    return max(holding, key=lambda volume: len(volume.target), default=None)


def submitted_path(spec: Spec, path: str) -> str | None:
    """Where the file that the job will see at `path` is on this machine before the run starts."""
    volume = volume_at(spec, path)
    if volume:
        return None if volume.named else volume.source + path[len(volume.target) :]
    if is_under(path, WORK):
        return spec.code.path + path[len(WORK) :] if spec.code else None
    return path if not spec.capabilities.isolates else None
