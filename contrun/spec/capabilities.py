"""What each runtime can do. Code asks this, and never compares a runtime's name."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    isolates: bool  # the job has its own file system, HOME, variables, network and /dev/shm
    has_images: bool
    has_named_volumes: bool
    can_commit: bool


CAPABILITIES = {
    "docker": Capabilities(isolates=True, has_images=True, has_named_volumes=True, can_commit=True),
    "host": Capabilities(isolates=False, has_images=False, has_named_volumes=False, can_commit=False),
}
