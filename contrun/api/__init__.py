"""What the commands do, for them and for Python programs. `contrun.Client` is the public face."""

import os

from contrun.scheduler.registry import revive
from contrun.store.home import Home


def open_home(path: str | os.PathLike[str] | None = None) -> Home:
    """The state folder. Opening it brings supervision back, after a reboot or if it was all killed."""
    home = Home(path)
    revive(home)
    return home
