"""Other versions of Docker, unpacked from the Debian release that ships them. Nothing is installed."""

import os
import shutil

from tests.rig.system import cached, call, program

RELEASES = {"26": "trixie", "28": "forky"}
# What each gets in its daemon.json. Fresh installs of Docker 29 have the containerd image store by default.
SETTINGS = {"26": {}, "28": {"features": {"containerd-snapshotter": True}}}

# runc stays the machine's own: it alone is tied to the machine's C library and libseccomp.
_PROGRAMS = ("dockerd", "docker-proxy", "containerd", "containerd-shim-runc-v2")
_PACKAGES = ("docker.io", "containerd")


def chosen():
    """The version that the tests were asked to use; None for the machine's own."""
    return os.environ.get("CONTRUN_RIG_DOCKER") or None


def docker_programs(version):
    """A folder to put first on dockerd's PATH."""
    if version not in RELEASES:
        raise ValueError(f"no recipe for Docker {version}; there is one for {', '.join(RELEASES)}")

    def make(folder):
        root = folder / "root"
        _unpack(RELEASES[version], root)
        for name in _PROGRAMS:
            shutil.copy(next(root.glob(f"usr/*bin/{name}")), folder)
        shutil.rmtree(root)
        found = call(folder / "dockerd", "--version")
        assert f"version {version}." in found, found

    return cached(f"docker{version}", (RELEASES[version], _PROGRAMS), make)


def _unpack(release, root):
    """The packages alone, without what they depend on. mmdebstrap only sets apt up for the release."""
    download = f'cd "$1" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download {" ".join(_PACKAGES)}'
    lapsed = 'Acquire::Check-Valid-Until "false"'  # an unreleased suite's index holds for a week
    options = ("--variant=extract", f"--aptopt={lapsed}", f"--extract-hook={download}")
    call(program("mmdebstrap"), *options, release, root)
    for package in root.glob("*.deb"):
        call(program("dpkg-deb", "dpkg"), "--extract", package, root)
