"""The Docker engine: whether it can be reached, and what it would get wrong."""

import grp
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from contrun.base.finding import Finding
from contrun.base.machine import caller_name
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.docker import engine, refusals
from contrun.spec.model import Resources, Spec

_HUNG = "see `journalctl -u docker`; a stalled network mount can hold it, or have an administrator restart it"


@dataclass(frozen=True)
class Engine:
    endpoint: str
    info: Mapping[str, Any]
    version: Mapping[str, Any]

    @property
    def podman(self) -> bool:
        return engine.podman_version(self.version) is not None


def reach(seconds: float) -> Engine | Finding:
    from docker.errors import APIError

    endpoint = ""
    try:
        endpoint = engine.find_endpoint()
        engine.check_reachable(endpoint)
        with engine.answering("describe itself"), engine.connect(endpoint, seconds) as api:
            return Engine(endpoint, api.info(), api.version())
    except NoAnswer:
        return Finding("engine", "problem", f"the Docker engine at {endpoint} does not answer", _HUNG)
    except APIError as error:
        return Finding("engine", "problem", f"the Docker engine fails: {engine.explanation(error)}", _HUNG)
    except ContrunError as error:
        socket = endpoint.removeprefix("unix://")
        if "permission" not in error.message:
            return Finding.of("engine", error)
        return _stale_login(socket) or Finding.of("permissions", error)


def _stale_login(socket: str) -> Finding | None:
    with suppress(OSError, KeyError):
        group = grp.getgrgid(os.stat(socket).st_gid)
        if caller_name() in group.gr_mem and group.gr_gid not in os.getgroups():
            return Finding(
                "permissions",
                "problem",
                f"you joined the group {group.gr_name} after this login began, so Docker still refuses you",
                f"log in again, and restart tmux if you use it; or run `newgrp {group.gr_name}`",
            )
    return None


def judge(found: Engine) -> Iterator[Finding]:
    info, rootless = found.info, engine.is_rootless(found.info)
    product = f"{'Podman' if found.podman else 'Docker'} {found.version.get('Version')}"
    yield Finding("engine", "ok", f"{product}{', rootless,' * rootless} at {found.endpoint}")
    if str(info.get("DockerRootDir")).startswith("/var/snap/"):
        yield Finding(
            "engine",
            "warning",
            "Docker is a snap, which can't mount hidden folders of your home, nor most folders outside it",
            "set CONTRUN_HOME=~/contrun, or have Docker installed from its own packages",
        )
    if "Docker Desktop" in str(info.get("OperatingSystem")):
        yield Finding(
            "engine",
            "warning",
            "Docker Desktop runs containers in a virtual machine, where contrun can't see a job's processes",
            "use Docker Engine on this machine itself",
        )
    if not info.get("LiveRestoreEnabled") and not found.podman:
        yield Finding(
            "engine",
            "note",
            "a restart or upgrade of Docker ends every container; contrun resumes the runs that allow it",
            'to spare them, have an administrator add "live-restore": true to /etc/docker/daemon.json',
        )
    if risk := refusals.ends_at_logout(found.endpoint):
        yield Finding("engine", "warning", *risk)
    try:
        refusals.check_commits(info)
    except ContrunError as error:
        yield Finding.of("engine", error, "note")
    yield Finding("permissions", "ok", "you may use the engine")
    every_limit = Spec("", "", resources=Resources(cpus=1, memory=1 << 30, pids=100))
    ignored = refusals.check_engine(every_limit, info, found.version)
    yield from (Finding("limits", "warning", text, _to_get_limits(info)) for text in ignored)
    if not ignored:
        yield Finding("limits", "ok", "the engine enforces limits on CPUs, memory and processes")


def _to_get_limits(info: Mapping[str, Any]) -> str:
    unified = info.get("CgroupVersion") == "2"
    if not engine.is_rootless(info):
        if unified:
            return (
                "have an administrator enable what /sys/fs/cgroup/cgroup.controllers lacks, and take any "
                "`cgroup_disable` or `swapaccount=0` off the kernel's command line"
            )
        return "have an administrator boot with cgroup v2, or with `cgroup_enable=memory swapaccount=1`"
    if not unified:
        return "have an administrator boot with cgroup v2, which a rootless engine needs for any limit"
    if info.get("CgroupDriver") == "none":
        return "start the engine with `systemctl --user`, which needs the package dbus-user-session"
    return "have an administrator set `Delegate=cpu cpuset memory pids` for user@.service"
