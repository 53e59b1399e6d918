"""What an engine would refuse or silently ignore, in words with a fix."""

import os
import re
from collections.abc import Mapping
from typing import Any

from contrun.base.machine import caller_name
from contrun.runtime.docker import root_squash
from contrun.runtime.docker.engine import is_remapped, is_rootless, podman_version
from contrun.runtime.job import StartError
from contrun.spec.model import Spec

_FEWEST_PIDS = 12
_LIMIT_FLAGS = {"cpus": "CpuCfsQuota", "memory": "MemoryLimit", "pids": "PidsLimit", "cpuset": "CPUSet"}
_TOOLKIT = (
    "have an administrator install the NVIDIA Container Toolkit and restart Docker; "
    "or use `runtime: host`, which needs neither"
)
_CDI = "have an administrator run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"

# The engine's words, what they mean, and the fix.
_START_ERRORS = (
    (
        "could not select device driver|failed to discover GPU vendor",
        "Docker has no NVIDIA toolkit",
        _TOOLKIT,
    ),
    ("CDI device injection failed|unresolvable CDI", "Docker's list of GPUs is missing or stale", _CDI),
    (
        "invoking the NVIDIA Container Runtime Hook directly",
        "the NVIDIA toolkit is set to a mode that refuses `--gpus`",
        'have an administrator set `mode = "auto"` in /etc/nvidia-container-runtime/config.toml',
    ),
    (
        "unsatisfied condition: cuda",
        "the NVIDIA driver is too old for this image",
        "use an image built for an older CUDA, or have the driver upgraded",
    ),
    ("driver/library version mismatch", "the NVIDIA driver was upgraded while loaded", "reboot the machine"),
    (
        "nvidia-container-cli.*(libnvidia-ml|driver not loaded)",
        "the NVIDIA driver is missing or not loaded",
        "check it with `nvidia-smi`",
    ),
    (
        "nvidia-container-cli.*(cgroup|bpf_prog_query)",
        "the NVIDIA toolkit can't set up devices for a rootless engine",
        "run `sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place`",
    ),
    (
        "port is already allocated|address already in use",
        "a port in `ports` is taken",
        "choose another host port, or give only the container's port to let Docker choose",
    ),
    (
        "bind source path does not exist|error while creating mount source",
        "a folder to mount is missing, or the engine can't see it",
        "check `volumes`; on NFS, let others pass through its parents (`chmod o+x`), or use a local disk",
    ),
    (
        "not a directory|Cannot mkdir",
        "a file is where a folder should be, or the other way round",
        "check `workdir`, and the targets of `volumes`",
    ),
    (
        "[Nn]o such image",
        "the run's image is gone from the engine",
        "pull or build it again, then `contrun rerun`",
    ),
    ("unable to find user|no matching entries in passwd", "the image has no such `user`", "give a number"),
    (
        "[ug]id to unmapped|(set(res)?[ug]id|setgroups|chown).*[Ii]nvalid argument",
        "a rootless engine has no id for that `user`",
        "give a number below 65536 or none, and check that /etc/subuid has a line for you",
    ),
    (
        "slirp4netns|find pasta|pasta failed|rootless netns|/dev/net/tun",
        "the rootless engine can't make a network",
        "set `network` to `host` or `none`; or have an administrator install passt and slirp4netns, "
        "and open /dev/net/tun to users",
    ),
    ("network .* not found|network not found", "the engine has no such `network`", "see `docker network ls`"),
    ("rlimit", "a value in `resources.ulimits` is above what the engine may grant", "lower it"),
    ("Minimum memory limit", "`resources.memory` is too small for a container", "give it 6MB or more"),
    ("docker-init|init-path", "the engine has no init program", "have an administrator install docker-init"),
    ("catatonit|container-init", "Podman has no init program", "have an administrator install catatonit"),
)

# What dockerd says when it, or its containerd, is going down or went down during an earlier try.
_INTERRUPTED = re.compile(
    r"already exists|transport is closing|connection (error|refused|reset)|ttrpc: closed|context canceled"
    r"|\bEOF\b|unavailable$|shutting down"
)


def was_interrupted(engine_words: str) -> bool:
    return bool(_INTERRUPTED.search(engine_words))


def start_error(engine_words: str, host_config: Mapping[str, Any] | None = None) -> StartError:
    if closed := root_squash.refusal(engine_words, host_config or {}):
        return closed
    for pattern, meaning, fix in _START_ERRORS:
        if re.search(pattern, engine_words, re.DOTALL):
            return StartError(f"{meaning} (Docker: {engine_words})", fix)
    return StartError(
        f"Docker could not start the job: {engine_words}", "check the machine: `contrun doctor`"
    )


def check_engine(spec: Spec, info: Mapping[str, Any], version: Mapping[str, Any]) -> list[str]:
    """Refuse what this engine would drop, and warn of each limit that it would ignore."""
    podman = podman_version(version)
    if podman and podman < (4, 2):
        raise StartError("contrun needs Podman 4.2 or later", "upgrade it, or use Docker or `runtime: host`")
    if spec.checkpoint and spec.checkpoint.commit:
        check_commits(info)
    if (spec.resources.pids or _FEWEST_PIDS) < _FEWEST_PIDS:
        raise StartError(
            "`resources.pids` leaves the job no room, as it counts threads and contrun's launcher too",
            f"give it {_FEWEST_PIDS} or more",
        )
    if spec.gpus.wanted and podman and podman < (5, 4):
        raise StartError(
            "Podman before 5.4 ignores GPU requests, so the job would run without a card",
            "upgrade Podman, or use Docker or `runtime: host`",
        )
    resources, lacking = spec.resources, unenforced(info)
    why = "it has no cgroup to enforce that" if is_rootless(info) else "the kernel lacks that controller"
    warnings = [
        f"this engine ignores `resources.{key}`: {why}"
        for key in ("cpus", "memory", "pids")
        if getattr(resources, key) and key in lacking
    ]
    if spec.on_cluster and "cpuset" in lacking:
        warnings.append(f"this engine can't hold the job to the CPUs of its allocation: {why}")
    if resources.memory and info.get("MemoryLimit") and info.get("SwapLimit") is False:
        warnings.append(
            "this engine can't limit swap, so a job at `resources.memory` swaps instead of ending"
        )
    return warnings


def unenforced(info: Mapping[str, Any]) -> set[str]:
    no_cgroups = info.get("CgroupDriver") == "none"
    return {key for key, flag in _LIMIT_FLAGS.items() if no_cgroups or info.get(flag) is False}


def check_commits(info: Mapping[str, Any]) -> None:
    """A job keeps the caller's ids, and such an engine leaves out each file of an id that it doesn't map."""
    if is_remapped(info):
        raise StartError(
            "this engine has userns-remap, so `checkpoint.commit` would make images without the job's files",
            "leave that key out, save under /job, and name the saves in `checkpoint.paths`",
        )


def ends_at_logout(endpoint: str) -> tuple[str, str] | None:
    """The risk and its fix, for an engine under the user's own systemd."""
    name = caller_name()
    if endpoint.startswith("unix:///run/user/") and not os.path.exists(f"/var/lib/systemd/linger/{name}"):
        return (
            "your rootless engine and its containers end at your last logout",
            "run `loginctl enable-linger`",
        )
    return None
