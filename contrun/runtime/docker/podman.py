"""A client that makes Podman answer as Docker does, where contrun relies on that."""

import io
import json
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils import decode_json_header

from contrun.base.streams import Chunks
from contrun.errors import ContrunError
from contrun.runtime.docker.engine import explanation, podman_version

_Client: Any = APIClient  # the stubs leave out its plain requests
_IMPLIED = re.compile(r"^(docker\.io/(library/)?|localhost/)")
_PATTERN = re.compile(r"[?[\]\\]")
_STAR = "[^\x01-)+-\U0010ffff]"  # it refuses a path with a star, even an escaped one
_SYMLINK = 1 << 27  # in a mode, as Go writes it
_CONTROLLERS = {"CpuCfsQuota": "cpu", "CPUSet": "cpuset", "MemoryLimit": "memory", "PidsLimit": "pids"}


class Podman(_Client):  # type: ignore[misc]
    def __init__(self, release: str, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._release = release

    def _native(self, path: str) -> str:
        return f"{self.base_url}/v4.0.0/libpod/{path}"

    def info(self) -> dict[str, Any]:
        return as_dockers(self._result(self._get(self._native("info")), True))

    def version(self, api_version: bool = True) -> dict[str, Any]:
        return {"Version": self._release, "Components": [{"Name": "Podman", "Version": self._release}]}

    def stopped_by_user(self, container: str) -> bool:
        """Its events can leave a stop out. Before 4.7 it doesn't tell."""
        found = self._result(self._get(self._native(f"containers/{container}/json")), True)
        return bool(found["State"].get("StoppedByUser"))

    def create_container_from_config(self, config: Mapping[str, Any], name: str | None = None) -> Any:
        # containers.conf may choose another mapping of ids, and all of a run's containers need the same.
        settings = {"UsernsMode": "host", **config["HostConfig"]}
        # It reads each of `Mounts` as a line of CSV.
        mounts = settings.get("Mounts") or ()
        odd = [one for one in mounts if set(',"') & set(one.get("Source", "") + one["Target"])]
        settings["Mounts"] = [one for one in mounts if one not in odd]
        settings["Binds"] = [f"{one['Source']}:{one['Target']}{':ro' * one['ReadOnly']}" for one in odd]
        try:
            return super().create_container_from_config({**config, "HostConfig": settings}, name)
        except APIError as error:
            if error.response is not None and "already in use" in explanation(error):
                error.response.status_code = 409
            raise

    def exec_inspect(self, execution: str) -> Any:
        found = super().exec_inspect(execution)
        return found | {"ExitCode": None} if found["Running"] else found

    def containers(self, **options: Any) -> Any:
        """What its sizes count differs by version and driver, so none may pass for proof of emptiness."""
        return [one | {"SizeRw": one.get("SizeRw") or 1} for one in super().containers(**options)]

    def diff(self, container: str) -> list[dict[str, Any]]:
        """It leaves out the files that it has put in /etc itself, but lists the folder."""
        changes = super().diff(container) or []
        in_etc = any(one["Path"].startswith("/etc/") for one in changes)
        return [one for one in changes if in_etc or one["Path"] != "/etc"]

    def get_archive(self, container: str, path: str) -> tuple[Iterator[bytes], dict[str, Any]]:
        """Podman takes the path for a pattern, and hands out what a link leads to in the link's place."""
        literal = _PATTERN.sub(r"\\\g<0>", path).replace("*", _STAR)
        url = self._url("/containers/{0}/archive", container)
        header = self.head(url, params={"path": literal}, timeout=self.timeout).headers.get(
            "X-Docker-Container-Path-Stat"
        )
        if header and (status := decode_json_header(header))["mode"] & _SYMLINK:
            if literal != path:
                raise ContrunError(f"Podman can't tell where the link {path} leads")
            return iter([_link(path, status["linkTarget"])]), status
        chunks, status = super().get_archive(container, literal)
        return _under(posixpath.basename(path), chunks) if status["isDir"] else chunks, status

    def commit(
        self, container: str, repository: str, tag: str, *, conf: Mapping[str, Any], pause: bool = True
    ) -> dict[str, str]:
        # A name without a value would become an empty variable.
        conf = {**conf, "Env": [line for line in conf["Env"] if "=" in line]}
        if not (conf["Entrypoint"] or conf["Cmd"]):  # or the container's own would stay
            conf["Cmd"] = ["/bin/sh"]
        ignores_conf = (podman_version(self.version()) or ()) < (4, 9)
        options = {"conf": conf, "changes": _instructions(conf) if ignores_conf else None}
        try:
            made = super().commit(container, repository, tag, pause=pause, **options)
        except APIError as error:
            if "does not have a cgroup" not in explanation(error):
                raise
            # Docker too goes on where it has no means to pause.
            made = super().commit(container, repository, tag, pause=False, **options)
        return {"Id": f"sha256:{made['Id'].removeprefix('sha256:')}"}

    def import_image_from_stream(self, stream: Iterator[bytes], repository: str, tag: str) -> Any:
        """An old Podman takes a tag only as part of the name."""
        return super().import_image_from_stream(stream, f"{repository}:{tag}")

    def inspect_image(self, image: str) -> Any:
        return _with_short_names(super().inspect_image(image))

    def images(self, name: str | None = None, filters: Mapping[str, str] | None = None) -> Any:
        return [_with_short_names(one) for one in super().images(name, filters=filters)]

    def remove_image(self, image: str, force: bool = False, noprune: bool = False) -> None:
        """With force, Podman would remove the image's containers, running or not. Docker takes its name."""
        try:
            super().remove_image(image, noprune=noprune)
        except APIError as error:
            if not force or isinstance(error, NotFound):
                raise
            for name in super().inspect_image(image)["RepoTags"]:
                if _IMPLIED.sub("", name) == image:
                    repository, _, tag = name.rpartition(":")
                    untag = self._native(f"images/{name}/untag")
                    self._raise_for_status(self._post(untag, params={"repo": repository, "tag": tag}))


def as_dockers(info: Mapping[str, Any]) -> dict[str, Any]:
    """From Podman's own `info`. The one that it makes for Docker's clients claims limits that it ignores."""
    host = info["host"]
    rootless, unified = host["security"]["rootless"], host["cgroupVersion"] == "v2"
    no_cgroups = rootless and not (unified and host["cgroupManager"] == "systemd")
    controllers = () if no_cgroups else host.get("cgroupControllers") or ()
    return {
        **{flag: controller in controllers for flag, controller in _CONTROLLERS.items()},
        "CgroupDriver": "none" if no_cgroups else host["cgroupManager"],
        "CgroupVersion": "2" if unified else "1",
        "DockerRootDir": info["store"]["graphRoot"],
        "SecurityOptions": ["name=rootless"] * rootless,
    }


def _with_short_names(image: Mapping[str, Any]) -> dict[str, Any]:
    lists = ("RepoTags", "RepoDigests")
    return {**image, **{key: [_IMPLIED.sub("", name) for name in image.get(key) or ()] for key in lists}}


def _under(top: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A folder's archive with its name before each entry. Podman leaves that of a volume out."""
    with tarfile.open(fileobj=io.BufferedReader(Chunks(chunks)), mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            member.name, member.pax_headers = f"{top}/{member.name.partition('/')[2]}", {}
            if member.islnk():
                member.linkname = f"{top}/{member.linkname.partition('/')[2]}"
            yield member.tobuf()
            if member.isfile() and (content := archive.extractfile(member)):
                yield from iter(partial(content.read, 1 << 20), b"")
                if padding := -member.size % tarfile.BLOCKSIZE:
                    yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _link(path: str, target: str) -> bytes:
    """An archive of a link. Only its final target is known, and a relative one holds in a copy too."""
    member, data = tarfile.TarInfo(posixpath.basename(path)), io.BytesIO()
    member.type, member.linkname = tarfile.SYMTYPE, posixpath.relpath(target, posixpath.dirname(path))
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(member)
    return data.getvalue()


def _instructions(conf: Mapping[str, Any]) -> list[str]:
    """An old Podman takes each value as it stands, less one pair of quotes."""
    lines = [
        *(f"{key.upper()} {json.dumps(conf[key])}" for key in ("Entrypoint", "Cmd")),
        *('ENV {}="{}"'.format(*line.split("=", 1)) for line in conf["Env"]),
        *(f'LABEL {name}="{value}"' for name, value in conf["Labels"].items()),
        *([f"USER {conf['User']}"] if conf.get("User") else []),
        *([f"WORKDIR {conf['WorkingDir']}"] if conf.get("WorkingDir") else []),
    ]
    return [line for line in lines if "\n" not in line]
