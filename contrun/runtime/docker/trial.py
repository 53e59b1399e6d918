"""Real containers, started as a job's would be: one that writes to the state folder, and one with a card."""

import glob
import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from contrun.base.finding import Finding
from contrun.base.processes import output_of
from contrun.errors import ContrunError
from contrun.runtime.docker import request, sidecar
from contrun.runtime.docker.account import caller_inside
from contrun.runtime.docker.checks import Engine
from contrun.runtime.docker.engine import HOME_LABEL, answering, connect, explanation, is_rootless
from contrun.runtime.docker.refusals import start_error
from contrun.store.home import Home

if TYPE_CHECKING:
    from docker import APIClient

_DEVICES = "/dev/nvidia[0-9]*"
_WITH_CARD = f"echo {_DEVICES}; if command -v nvidia-smi >/dev/null; then nvidia-smi -L; fi 2>&1"


@dataclass(frozen=True)
class Toolkit:
    """What NVIDIA's container toolkit has left on this machine."""

    hook: bool = False
    cdi: bool = False  # its CDI hook and a list of devices
    char_links: bool = False  # /dev/char has the links by which systemd knows the cards

    @classmethod
    def look(cls) -> "Toolkit":
        specs = [path for folder in ("/etc/cdi", "/var/run/cdi") for path in Path(folder).glob("nvidia*")]
        return cls(
            hook=shutil.which("nvidia-container-runtime-hook") is not None,
            cdi=bool(specs and shutil.which("nvidia-cdi-hook")),
            char_links=os.path.exists("/dev/char/195:255"),
        )


class Card(Protocol):
    @property
    def uuid(self) -> str: ...

    @property
    def label(self) -> str: ...


class Trial:
    def __init__(self, home: Home, engine: Engine, seconds: float) -> None:
        self._home, self._engine, self._seconds = home, engine, seconds

    def findings(self, image: str | None, card: Card | None, toolkit: Toolkit) -> Iterator[Finding]:
        from docker.errors import APIError

        try:
            with (
                answering("run a trial container"),
                connect(self._engine.endpoint, self._seconds) as api,
                self._image(api, image) as image_id,
            ):
                plain = self._plain(api, image_id)
                yield plain
                if card and plain.level != "problem":
                    yield self._with_card(api, image_id, card, toolkit)
        except APIError as error:
            yield Finding("trial", "problem", f"the trial failed: {explanation(error)}", "see `docker info`")
        except ContrunError as error:
            yield Finding.of("trial", error)

    @contextmanager
    def _image(self, api: "APIClient", named: str | None) -> Iterator[str]:
        """Unless one is named, this machine's own shell is made into an image, so that nothing is pulled."""
        from docker.errors import APIError, NotFound

        if named:
            try:
                found = api.inspect_image(named)["Id"]
            except NotFound:
                raise ContrunError(f"the engine has no image {named}", f"run `docker pull {named}`") from None
            yield found
            return
        name = f"contrun-trial:{os.urandom(4).hex()}"
        label = f'LABEL {HOME_LABEL}="{self._home.path}"'
        try:
            api.import_image_from_data(_shell_and_libraries(), name, None, [label])
            yield api.inspect_image(name)["Id"]
        finally:
            with suppress(APIError):
                api.remove_image(name)

    def _run(
        self, api: "APIClient", image: str, line: str, cards: str, settings: Mapping[str, Any]
    ) -> tuple[int, str]:
        from docker.errors import APIError

        body = {
            "Image": image,
            "Entrypoint": ["/bin/sh", "-c", line],
            "Cmd": [],
            "User": "{}:{}".format(*caller_inside(is_rootless(self._engine.info))),
            "Env": [f"NVIDIA_VISIBLE_DEVICES={cards}"],
            "Labels": sidecar.labels(self._home.path),
            "HostConfig": {
                "Init": True,
                "UsernsMode": "host",
                "LogConfig": {"Type": "json-file"},
                **settings,
            },
        }
        try:
            container = api.create_container_from_config(body)["Id"]
            try:
                api.start(container)
                code = api.wait(container, timeout=max(round(self._seconds), 1))["StatusCode"]
                return code, api.logs(container).decode(errors="replace").strip()
            finally:
                with suppress(APIError):
                    api.remove_container(container, v=True, force=True)
        except APIError as error:
            refusal = start_error(explanation(error), settings)
            if "contrun doctor" in (refusal.fix or ""):
                unit = "podman" if self._engine.podman else "docker"
                log = f"journalctl {'--user ' * is_rootless(self._engine.info)}-u {unit}"
                refusal.fix = f"see `{log}`, and try an image of your own with --image"
            raise refusal from error

    def _plain(self, api: "APIClient", image: str) -> Finding:
        try:
            self._home.create()
            folder = tempfile.TemporaryDirectory(prefix="doctor-", dir=self._home.path / "cache")
        except (ContrunError, OSError):
            return Finding("trial", "problem", "the trial needs the state folder", "mend that first")
        with folder:
            mounts = {"Mounts": [sidecar.bind(folder.name, "/job")]}
            code, output = self._run(api, image, "echo written > /job/trial", "void", mounts)
            written = Path(folder.name, "trial")
            owner = written.stat().st_uid if written.exists() else None
        if code:
            fix = (
                "under SELinux, run `chcon -Rt container_file_t` on the state folder; or try another --image"
            )
            return Finding("trial", "problem", f"a container can't write to the state folder: {output}", fix)
        if owner is None:
            fix = "run contrun where the engine runs, or mount CONTRUN_HOME at the same path in both places"
            return Finding("trial", "problem", "the engine doesn't see the folders that contrun sees", fix)
        if owner != os.getuid():
            message = f"a job's files would belong to uid {owner}, and not to you"
            return Finding("trial", "warning", message, "set CONTRUN_HOME to a folder on a local disk")
        return Finding("trial", "ok", "a container ran as you, and wrote to the state folder")

    def _with_card(self, api: "APIClient", image: str, card: Card, toolkit: Toolkit) -> Finding:
        devices = request.gpu_options([card.uuid], self._engine.podman)
        try:
            _, output = self._run(api, image, _WITH_CARD, card.uuid, devices)
        except ContrunError as error:
            if toolkit.hook and "has no NVIDIA toolkit" in error.message:
                message = "the NVIDIA toolkit is installed, but Docker was started before that"
                return Finding("toolkit", "problem", message, "run `sudo systemctl restart docker`")
            return Finding.of("toolkit", error)
        return judge_card_trial(card, output, bool(glob.glob(_DEVICES)))


def judge_card_trial(card: Card, output: str, host_has_devices: bool) -> Finding:
    if host_has_devices and output.startswith(_DEVICES):
        return Finding(
            "toolkit",
            "problem",
            f"the engine accepts a request for GPU {card.label}, but the container doesn't get the card",
            "reinstall the NVIDIA Container Toolkit; Podman needs 5.4 or later, with a CDI list of devices",
        )
    if "Failed to initialize NVML" in output:
        return Finding(
            "toolkit",
            "problem",
            f"a container may not open its card: {output.splitlines()[-1]}",
            "in /etc/nvidia-container-runtime/config.toml, set `no-cgroups` only for a rootless engine",
        )
    return Finding("toolkit", "ok", f"the engine started a container with GPU {card.label}")


def _shell_and_libraries() -> bytes:
    """A root file system with /bin/sh, and the libraries that it and nvidia-smi load."""
    programs = filter(None, ("/bin/sh", shutil.which("nvidia-smi")))
    libraries = {path for one in programs for path in re.findall(r"(/\S+) \(0x", output_of("ldd", one) or "")}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name in ("etc", "tmp", "usr/bin", "usr/lib"):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(folder)
        for path in ("/bin/sh", *sorted(libraries)):
            content, entry = Path(path).read_bytes(), tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def reload_trap(engine: Engine, toolkit: Toolkit) -> Finding:
    """systemd rebuilds a container's list of devices from what it was told, and a hook never tells it."""
    version = tuple(map(int, re.findall(r"\d+", str(engine.version.get("Version")))[:2]))
    if engine.info.get("CgroupDriver") != "systemd":
        return Finding("systemd_reload", "ok", "systemd doesn't manage the containers' devices")
    through_cdi = engine.podman or (toolkit.cdi and version >= (29, 2))
    if through_cdi and toolkit.char_links:
        return Finding("systemd_reload", "ok", "cards are granted through CDI, which outlasts a reload")
    return Finding(
        "systemd_reload",
        "warning",
        "`systemctl daemon-reload`, which package upgrades run, can take the cards from running containers "
        '("Failed to initialize NVML: Unknown Error")',
        "have `nvidia-ctk system create-dev-char-symlinks --create-all` run as root at each boot"
        if through_cdi
        else 'have an administrator add "exec-opts": ["native.cgroupdriver=cgroupfs"] to '
        "/etc/docker/daemon.json, and restart Docker",
    )
