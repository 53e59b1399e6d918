"""Which of an image's digests a registry holds.

Docker's classic image store lists a digest only after a pull or a push. The containerd store, where it is
the image's id, and Podman list one for every name.
"""

from collections.abc import Iterable
from contextlib import suppress

from contrun.errors import ContrunError
from contrun.runtime.docker.engine import calling, describe, podman_version
from contrun.runtime.docker.images.pull import login_for

_DEADLINE = 10


def candidates(listed: Iterable[str] | None) -> tuple[str, ...]:
    """Those worth trying to pull: no registry has contrun's own names."""
    return tuple(one for one in listed or () if not one.startswith("contrun-"))


def in_registry(endpoint: str | None, image_id: str, digests: Iterable[str]) -> str | None:
    """One by which another machine can pull the image. Where the engine's word is no proof, it asks."""
    for digest in candidates(digests):
        if digest.partition("@")[2] != image_id and not _is_podman(endpoint):
            return digest
        with suppress(ContrunError), calling(endpoint, "ask a registry", _DEADLINE) as api:
            api.inspect_distribution(digest, login_for(digest)[0])
            return digest
    return None


def _is_podman(endpoint: str | None) -> bool:
    with suppress(ContrunError):
        return podman_version(describe(endpoint)[1]) is not None
    return False
