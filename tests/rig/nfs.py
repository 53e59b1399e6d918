"""An NFS share with root_squash, served and mounted over loopback. It takes over the kernel's one server."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.rig.system import call, program, scratch


@contextmanager
def squashing_share():
    """Yields the mount and the folder behind it, which is the only one of the two that root can write."""
    served, mounted = scratch("served"), scratch("nfs")
    exportfs, nfsd = program("exportfs", "nfs-kernel-server"), program("rpc.nfsd", "nfs-kernel-server")
    call("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    Path("/var/lib/nfs/v4recovery").mkdir(exist_ok=True)
    call(exportfs, "-o", "rw,root_squash,fsid=0,no_subtree_check", f"127.0.0.1:{served}")
    mountd = [program("rpc.mountd"), "--foreground", "--no-nfs-version", "3"]
    with subprocess.Popen(mountd, stderr=subprocess.DEVNULL) as daemon:
        try:
            call(nfsd, "--no-nfs-version", "3", "--grace-time", "10", "--lease-time", "10", "4")
            call("mount", "-t", "nfs4", "127.0.0.1:/", mounted)
            yield mounted, served
        finally:
            subprocess.run(["umount", "--lazy", mounted], check=False)
            call(nfsd, "0")
            daemon.kill()
