"""An environment of its own, in which pip installs the release, and then this checkout over it."""

import functools
import site
import subprocess
import sys
from pathlib import Path

from tests.rig.system import Unavailable, call

RELEASE = "5838039"
CHECKOUT = Path(__file__).parents[2]


@functools.cache
def wheel(folder, commit):
    """Of a commit, or with None of the working tree."""
    folder, source = folder / f"wheel-{commit}", CHECKOUT
    if commit:
        source = folder / "source"
        source.mkdir(parents=True)
        git = ["git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT]
        if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
            raise Unavailable(f"this clone lacks the release, {commit}; `git fetch --unshallow` gets it")
        call(*git, "archive", "-o", folder / "source.tar", commit)
        call("tar", "-xf", folder / "source.tar", "-C", source)
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=source)
    return next(folder.glob("*.whl"))


class Installation:
    """From now on the driver's commands are this installation's. The dependencies are the test's own."""

    def __init__(self, contrun, tmp_path_factory):
        self._wheels, prefix = tmp_path_factory.getbasetemp(), contrun.root / "venv"
        first = wheel(self._wheels, RELEASE)
        wheel(self._wheels, None)
        call(sys.executable, "-m", "venv", "--without-pip", prefix)
        (self.packages,) = prefix.glob("lib/*/site-packages")
        (self.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
        self.python = contrun.python = prefix / "bin/python"
        self._install(first)

    def _install(self, wheel):
        options = ["--no-deps", "--no-index", "--no-compile", "--force-reinstall"]
        call(self.python, "-m", "pip", "--disable-pip-version-check", "install", *options, wheel, cwd="/")

    def upgrade(self):
        self._install(wheel(self._wheels, None))
        assert not (self.packages / "contrun/machine.py").exists()
