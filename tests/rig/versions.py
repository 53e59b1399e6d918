"""Other versions of Docker, unpacked from the Debian release that ships them. Nothing is installed."""

import shutil

from tests.rig.system import cached, call, program

RELEASES = {"26": "trixie"}

# runc stays the machine's own: it alone is tied to the machine's C library and libseccomp.
_PROGRAMS = ("dockerd", "docker-proxy", "containerd", "containerd-shim-runc-v2")


def docker_programs(version):
    """A folder to put first on dockerd's PATH."""
    if version not in RELEASES:
        raise ValueError(f"no recipe for Docker {version}; there is one for {', '.join(RELEASES)}")

    def make(folder):
        root = folder / "root"
        call(program("mmdebstrap"), "--variant=extract", "--include=docker.io", RELEASES[version], root)
        for name in _PROGRAMS:
            shutil.copy(next(root.glob(f"usr/*bin/{name}")), folder)
        shutil.rmtree(root)
        found = call(folder / "dockerd", "--version")
        assert f"version {version}." in found, found

    return cached(f"docker{version}", (RELEASES[version], _PROGRAMS), make)
