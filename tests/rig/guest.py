"""Another kernel for the tests: User-Mode Linux with cgroup v2, Yama and NFS.

The guest sees this machine's files, read-only, below an overlay on a disk of its own. So it has the same
checkout, programs and cache, and what it writes outlasts a reboot.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rig.system import PATH, REPO, cached, call, need_root, program, scratch

_RELEASE = "forky"
_ENDED = "guest: the command exited with "
# The kernel is a program that needs its release's C library. Its memory is a file in TMPDIR.
_IN_ITS_ROOT = """
cd "$0"
mkdir -p host proc dev tmp
ln -sfn usr/lib64 lib64
mount --rbind / host
mount --rbind /dev dev
mount -t proc proc proc
mount -t tmpfs memory tmp
TMPDIR=/tmp chroot . /usr/bin/linux.uml "$@"
"""


def in_guest():
    return "CONTRUN_TEST_GUEST" in os.environ


def kernel_root():
    """The kernel's package and its libraries, unpacked."""

    def make(folder):
        lapsed = 'Acquire::Check-Valid-Until "false"'  # an unreleased suite's index holds for a week
        options = ("--variant=extract", f"--aptopt={lapsed}", "--include=user-mode-linux")
        call(program("mmdebstrap"), *options, _RELEASE, folder / "root")
        (modules,) = (folder / "root/usr/lib/uml/modules").iterdir()
        (folder / "lib/modules").mkdir(parents=True)
        modules.rename(folder / "lib/modules" / modules.name)
        call(program("depmod", "kmod"), "--basedir", folder, modules.name)

    return cached("guest", _RELEASE, make)


class Guest:
    """Each `run` is one boot. As a context manager it deletes its disk on exit."""

    def __init__(self):
        need_root("a guest kernel")
        self._kernel, self.folder = kernel_root(), scratch("guest")
        call(program("mke2fs", "e2fsprogs"), "-q", "-t", "ext4", self.folder / "disk", "16G")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def _argv(self):
        return [
            # As it ends the kernel signals whole process groups, so it sees no process but its own.
            *("setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--kill-child", "--mount", "--net"),
            *("sh", "-ec", _IN_ITS_ROOT, self._kernel / "root"),
            *("mem=4G", "seccomp=on", f"ubd0=/host{self.folder}/disk", "uml_dir=/tmp"),
            *("con=null", "con0=null,fd:1", "quiet", "rootfstype=hostfs", "rootflags=/host", "ro"),
            f"init={Path(__file__).with_suffix('.sh')}",
            f"GUEST_KERNEL={self._kernel}",
            f"GUEST_COMMAND={self.folder}/command",
        ]

    def run(self, argv, env, cut_at=None):
        """Show the command's output, and return its exit code; or None, if the power was cut first.

        That happens once a line holds `cut_at`, and loses all that the guest has not written to its disk.
        """
        env = {"PATH": PATH, "HOME": "/root", "CONTRUN_TEST_GUEST": "1", **env}
        variables = [f"{name}={value}" for name, value in env.items()]
        command = shlex.join(["env", "-i", "-C", str(REPO), *variables, *map(str, argv)])
        (self.folder / "command").write_text(f"{command}\n")
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(
            self._argv(), text=True, errors="replace", start_new_session=True, **options
        ) as kernel:
            try:
                for line in kernel.stdout:
                    if _ENDED in line:
                        return int(line.partition(_ENDED)[2])
                    sys.stdout.write(line)
                    sys.stdout.flush()
                    if cut_at and cut_at in line:
                        return None
                raise RuntimeError("the guest kernel ended before the command did")
            finally:
                kernel.kill()
                kernel.stdout.read()  # until its last process has gone, and has let go of the disk
