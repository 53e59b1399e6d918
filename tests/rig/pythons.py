"""Interpreters of other Python versions."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.rig.system import cached, call, program


def python_of(version):
    """An interpreter such as "3.10": from PATH or pyenv if the machine has it, else from conda-forge."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    name = f"python{version}"
    for candidate in filter(None, [*pyenv.glob(f"versions/{version}.*/bin/{name}"), shutil.which(name)]):
        if subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return Path(candidate)

    def make(folder):
        create = (program("micromamba"), "create", "--yes", "--no-rc", "--channel", "conda-forge")
        final = folder.with_suffix("") / "prefix"
        call(*create, "--prefix", folder / "prefix", "--relocate-prefix", final, f"python={version}")

    return cached(name, version, make) / "prefix/bin" / name
