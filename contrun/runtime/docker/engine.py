"""Reaching the Docker engine: where it is, a client with deadlines, and errors that name their fix."""

import errno
import getpass
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from contrun.errors import ContrunError, NoAnswer

if TYPE_CHECKING:
    from docker import APIClient

DEADLINE = 30.0
LONGEST = 12 * 3600
"""The deadline of a call whose time grows with an image or with a job's files."""
DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
PODMAN_INIT = "/run/podman-init"

# Every container carries these labels. Attempts have the role `job`; short-lived ones have `helper`.
HOME_LABEL, RUN_LABEL = "contrun.home", "contrun.run"
ATTEMPT_LABEL, ROLE_LABEL = "contrun.attempt", "contrun.role"

_chosen: list[str] = []  # a process stays with the engine that it found, also while that is down


def find_endpoint() -> str:
    """The engine that the `docker` command would use from this shell, or else another that is there."""
    if os.environ.get("DOCKER_HOST"):
        return os.environ["DOCKER_HOST"]
    from docker.context import ContextAPI
    from docker.errors import DockerException

    name = os.environ.get("DOCKER_CONTEXT")
    try:
        context = ContextAPI.get_context(name)
    except DockerException as error:
        raise ContrunError(f"the Docker context can't be read: {error}", "run `docker context ls`") from error
    if context is None:
        raise ContrunError(f"there is no Docker context {name or ''}", "run `docker context use default`")
    if context.Name == "default":
        return _local_endpoint()
    return str(context.Host).replace("http+unix://", "unix://")


def _local_endpoint() -> str:
    """The machine's Docker if the user may use it; or else a rootless Docker, or Podman."""
    own = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    usual = (
        DEFAULT_ENDPOINT,
        os.environ.get("CONTAINER_HOST", ""),
        f"unix://{own}/docker.sock",
        f"unix://{own}/podman/podman.sock",
        "unix:///run/podman/podman.sock",
    )
    if not _chosen:
        _chosen.extend(one for one in usual if one.startswith("unix://") and os.access(one[7:], os.W_OK))
    return _chosen[0] if _chosen else DEFAULT_ENDPOINT


def check_reachable(endpoint: str) -> None:
    """Refuse at once, with the fix, an engine that is missing, forbidden or on another machine."""
    address = urlsplit(endpoint)
    if address.scheme != "unix":
        if address.scheme in ("tcp", "http", "https") and address.hostname in (
            "localhost",
            "127.0.0.1",
            "::1",
        ):
            return
        raise ContrunError(
            f"the Docker engine at {endpoint} is on another machine, so it can't mount this one's folders",
            "run contrun on that machine, or unset DOCKER_HOST and run `docker context use default`",
        )
    path = "/" + (address.netloc + address.path).lstrip("/")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        code = probe.connect_ex(path)
    start_podman = (
        "start Podman's socket with `systemctl --user enable --now podman.socket`, "
        "or without systemd with `podman system service --time=0 &`"
    )
    may_be_podman = "podman" in path or (endpoint == DEFAULT_ENDPOINT and shutil.which("podman"))
    if code in (errno.EACCES, errno.EPERM):
        raise ContrunError(
            f"you have no permission on the Docker engine's socket, {path}",
            f"have an administrator run `sudo usermod -aG docker {getpass.getuser()}`, then log in again; "
            f"{f'or {start_podman}; ' if may_be_podman else ''}or use `runtime: host`, which needs no Docker",
        )
    if code in (errno.ENOENT, errno.ECONNREFUSED, errno.ENOTDIR):
        systemctl = "systemctl --user" if path.startswith("/run/user/") else "sudo systemctl"
        fix = f"install Docker or start it (`{systemctl} start docker`)"
        if may_be_podman:
            has_docker = "podman" not in path and shutil.which("docker")
            fix = f"{fix}; or {start_podman}" if has_docker else start_podman
        raise ContrunError(
            f"no Docker engine answers at {endpoint}", f"{fix}; or use `runtime: host`, which needs no Docker"
        )


@contextmanager
def answering(what: str) -> Iterator[None]:
    """Turn a lost connection or a missed deadline into NoAnswer. The engine's own refusals pass through."""
    import requests
    import urllib3
    from docker.errors import APIError, DockerException

    try:
        yield
    except APIError:
        raise
    except (requests.RequestException, urllib3.exceptions.HTTPError, DockerException) as error:
        raise NoAnswer(
            f"the Docker engine gave no answer when asked to {what}", "check it with `docker info`"
        ) from error


def connect(endpoint: str | None, seconds: float | None = DEADLINE) -> "APIClient":
    """A new client whose calls time out after `seconds`. Use it inside `answering`."""
    from docker import APIClient
    from docker.constants import DEFAULT_DOCKER_API_VERSION
    from docker.utils import kwargs_from_env

    endpoint = endpoint or find_endpoint()  # a cluster's run has none of its own, as each node has its engine
    tls = kwargs_from_env().get("tls") if not endpoint.startswith("unix") else None
    options: dict[str, Any] = {"timeout": int(min(seconds or 20, 20)), "tls": tls or False}
    # A ping tells the versions too, and asking Podman for them runs the package manager.
    with answering("connect"), APIClient(endpoint, DEFAULT_DOCKER_API_VERSION, **options) as first:
        first.trust_env = False  # a proxy is never the way to a local engine
        told = first.get(f"{first.base_url}/_ping", timeout=first.timeout).headers
        if release := told.get("Libpod-Api-Version"):
            from contrun.runtime.docker.podman import Podman

            api: APIClient = Podman(release, endpoint, told.get("Api-Version"), **options)
        else:
            api = APIClient(endpoint, told.get("Api-Version"), **options)
    api.trust_env = False
    api.timeout = seconds  # type: ignore[assignment]
    return api


@cache
def client(endpoint: str | None) -> "APIClient":
    """This process's shared client, with the usual deadline."""
    return connect(endpoint)


def explanation(error: Any) -> str:
    """The engine's own words in an APIError."""
    return str(error.explanation or error).strip()


def exit_code(api: Any, execution: str) -> int:
    """Of a command whose output has ended. The engine notes the exit a moment after that."""
    for _ in range(500):
        if (code := api.exec_inspect(execution)["ExitCode"]) is not None:
            return int(code)
        time.sleep(0.02)
    return 1


def is_rootless(info: Mapping[str, Any]) -> bool:
    return any("rootless" in option for option in info.get("SecurityOptions") or ())


def is_remapped(info: Mapping[str, Any]) -> bool:
    return "name=userns" in (info.get("SecurityOptions") or ())


def preparing_network(endpoint: str | None, wanted: str | None) -> str:
    """For a step that makes an image. Under userns-remap it must stay remapped, which rules out `host`."""
    refused = wanted == "host" and is_remapped(describe(endpoint)[0])
    return "default" if wanted is None or wanted == "none" or refused else wanted


def podman_version(version: Mapping[str, Any]) -> tuple[int, ...] | None:
    """Podman's version, if that is what answers in Docker's place."""
    for component in version.get("Components") or ():
        if "podman" in component.get("Name", "").lower():
            return tuple(int(part) for part in re.findall(r"\d+", component["Version"])[:2])
    return None


@cache
def describe(endpoint: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `docker info` and `docker version` say."""
    with answering("describe itself"):
        return client(endpoint).info(), client(endpoint).version()


@contextmanager
def calling(endpoint: str | None, what: str, seconds: float = DEADLINE) -> Iterator[Any]:
    """A client of its own, whose refusals become errors for the user. The stubs leave most calls untyped."""
    from docker.errors import APIError

    try:
        with answering(what), connect(endpoint, seconds) as api:
            yield api
    except APIError as error:
        raise ContrunError(f"the Docker engine refused to {what}: {explanation(error)}") from error


def product(endpoint: str | None) -> str:
    """Such as "Docker 26.1.5"."""
    with calling(endpoint, "give its version") as api:
        version = api.version()
    return f"{'Podman' if podman_version(version) else 'Docker'} {version['Version']}"
