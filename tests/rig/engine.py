"""A private Docker engine in a network namespace of its own, so it touches no firewall and no other engine.

All its state is in one folder, so any process can take hold of it with `Engine(folder)`.
"""

import ctypes
import grp
import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import docker
import psutil

from contrun.base.machine import process_stat
from tests.rig import images, versions
from tests.rig.guest import in_guest
from tests.rig.polling import eventually
from tests.rig.system import (
    PATH,
    Unavailable,
    accounts_locked,
    call,
    locked,
    need_root,
    program,
    scratch,
    unmount_below,
)

GROUP = "contrun-rig"

# With this on its PATH dockerd accepts GPU requests, and names the granted cards in NVIDIA_VISIBLE_DEVICES.
GPU_HOOK = "#!/bin/sh\ncat >/dev/null\n"


def socket_group():
    """The id of the group that may use the rig's engines."""
    with accounts_locked():
        call(program("groupadd", "passwd"), "--force", "--system", GROUP)
    return grp.getgrnam(GROUP).gr_gid


class Engine:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.socket = self.folder / "docker.sock"
        self.host = f"unix://{self.socket}"

    @classmethod
    def create(cls, folder=None, *, gpu_hook=True, live_restore=False):
        """Make and start an engine with no images. As a context manager it is removed on exit.

        It is the machine's dockerd, unless CONTRUN_RIG_DOCKER names a version of `tests.rig.versions`.
        """
        need_root("a private Docker engine")
        program("dockerd", "docker.io")
        engine = cls(folder or scratch("engine"))
        try:
            engine._prepare(gpu_hook, live_restore)
            engine.start()
        except BaseException:
            engine.remove()
            raise
        return engine

    def _prepare(self, gpu_hook, live_restore):
        (self.folder / "bin").mkdir(parents=True)
        if version := versions.chosen():
            for path in versions.docker_programs(version).iterdir():
                (self.folder / "bin" / path.name).symlink_to(path.resolve())
        if gpu_hook:
            hook = self.folder / "bin/nvidia-container-runtime-hook"
            hook.write_text(GPU_HOOK)
            hook.chmod(0o755)
        elif shutil.which("nvidia-container-runtime-hook", path=PATH):
            raise Unavailable("this machine has NVIDIA's toolkit, so no engine here can lack it")
        config = {
            "data-root": str(self.folder / "data"),
            "exec-root": str(self.folder / "exec"),
            "pidfile": str(self.folder / "pid"),
            "hosts": [self.host],
            "group": str(socket_group()),
            "live-restore": live_restore,
            # dockerd joins the machine's containerd where one runs.
            "containerd-namespace": self.folder.name.replace("_", "0"),
            **versions.SETTINGS.get(version, {}),
        }
        if in_guest():  # its kernel has no table for NAT
            config |= {"iptables": False, "ip6tables": False}
        (self.folder / "daemon.json").write_text(json.dumps(config))

    def _make_network(self):
        """Bound to a file, the namespace outlives a restart of the daemon."""
        file = self.folder / "net"
        if file.exists() and file.stat().st_dev != self.folder.stat().st_dev:
            return
        file.touch()
        try:
            call("unshare", f"--net={self.folder}/net", program("ip", "iproute2"), "link", "set", "lo", "up")
        except RuntimeError as error:
            raise Unavailable(f"no network namespace can be made here: {error}") from error

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    @cached_property
    def client(self):
        """The Docker SDK's client."""
        return docker.DockerClient(self.host, version="auto", timeout=300)

    def inside(self, *argv):
        """argv that runs in the engine's network, where published ports are."""
        return ["nsenter", f"--net={self.folder}/net", *map(str, argv)]

    def within_network(self, action):
        """`action()` on a thread that has joined the engine's network. Sockets that it opens stay there."""

        def joined():
            with open(self.folder / "net") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "setns failed")
            return action()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(joined).result()

    def load(self, *names):
        """Make sure that the engine has these images of `tests.rig.images`, and return the engine."""
        for name in names:
            if name == images.TF14:
                self.load(images.TF14_BASE)
            with locked(self.folder / f"{name.replace('/', '-')}.lock"):
                images.load(self.client, name)
        return self

    def containers(self, label=None):
        """The SDK's listing of containers in any state, as dictionaries."""
        return self.client.api.containers(all=True, filters={"label": label} if label else None)

    def answers(self):
        with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
            connection.settimeout(2)
            connection.connect(str(self.socket))
            connection.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
            return b" 200 " in connection.recv(64)
        return False

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def daemon(self):
        """dockerd's process, or None."""
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.folder / "pid").read_text()))
            if str(self.folder / "daemon.json") in process.cmdline():
                return process
        return None

    def start(self):
        if self.daemon:
            return
        self._make_network()
        # dockerd takes the pid of a dead but unreaped predecessor for a live one.
        for stale in ("pid", "exec/containerd/containerd.pid"):
            (self.folder / stale).unlink(missing_ok=True)
        # A bare environment and no parent: nothing ties the daemon to the test that started it.
        script = 'dockerd --config-file "$0/daemon.json" >>"$0/log" 2>&1 & echo $!'
        # A pull from any registry but one on the engine's own loopback is refused there at once.
        nowhere = "http://127.0.0.1:9"
        environment = {"PATH": f"{self.folder}/bin:{PATH}", "HTTP_PROXY": nowhere, "HTTPS_PROXY": nowhere}
        pid = int(
            call(
                *self.inside("sh", "-c", script, self.folder),
                env=environment,
                cwd="/",
                start_new_session=True,
            )
        )

        def ready():
            if not _lives(pid):
                raise RuntimeError(f"dockerd did not start:\n{self.log()[-4000:]}")
            return self.answers()

        eventually(ready, "dockerd to answer", timeout=180)

    def _end(self, number):
        if daemon := self.daemon:
            # The containerd that dockerd started dies with it.
            ending = [daemon.pid, *(child.pid for child in daemon.children())]
            daemon.send_signal(number)
            with suppress(psutil.NoSuchProcess):
                daemon.resume()
            eventually(lambda: not any(map(_lives, ending)), "dockerd to exit")

    def stop(self):
        """As `systemctl stop docker`: without live-restore, it stops the containers."""
        self._end(signal.SIGTERM)

    def kill(self):
        """kill -9 of dockerd. Its containers go on until the next start."""
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """The socket accepts connections but nothing answers, until `thaw`."""
        daemon = self.daemon
        daemon.suspend()

        def stopped():
            return all((stat := process_stat(one.id)) and stat.state == "T" for one in daemon.threads())

        eventually(stopped, "every thread of dockerd to stop")

    def thaw(self):
        if daemon := self.daemon:
            daemon.resume()

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def remove(self):
        """End the containers and the daemon, in whatever state they are, and delete the folder."""
        try:
            if (self.folder / "data/containers").exists():
                self.thaw()
                if any((self.folder / "data/containers").iterdir()):
                    self.start()
                    for container in self.containers():
                        with suppress(docker.errors.APIError):
                            self.client.api.remove_container(container["Id"], force=True, v=True)
            self.stop()
        finally:
            self._kill_leftovers()
            unmount_below(self.folder)
            shutil.rmtree(self.folder, ignore_errors=True)

    def _kill_leftovers(self):
        """A killed daemon leaves its containerd and shims, each of which names the folder in its argv."""
        for process in psutil.process_iter(["name", "cmdline"]):
            ours = any(f"{self.folder}/" in word for word in process.info["cmdline"] or ())
            if ours and process.info["name"].startswith(("dockerd", "containerd")):
                with suppress(psutil.NoSuchProcess):
                    for one in [*process.children(recursive=True), process]:
                        with suppress(psutil.NoSuchProcess):
                            one.kill()


def _lives(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
