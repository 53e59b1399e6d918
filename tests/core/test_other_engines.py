"""Engines that can't run here, by the answers that their documentation and source give."""

import pytest

from contrun.runtime.docker.account import account
from contrun.runtime.docker.interruption import judge
from contrun.runtime.docker.refusals import check_engine, start_error
from contrun.runtime.docker.request import gpu_options
from contrun.runtime.image import Image
from contrun.runtime.job import StartError
from contrun.spec.model import Gpus, Resources, Spec

LIMITED = Spec("job", "true", resources=Resources(cpus=2, memory=1 << 30, pids=100))
ON_A_GPU = Spec("job", "true", gpus=Gpus(count=1))
ROOTLESS = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}
ENFORCING = {"CpuCfsQuota": True, "MemoryLimit": True, "SwapLimit": True, "PidsLimit": True}


def podman(version):
    return {"Components": [{"Name": "Podman Engine", "Version": version}]}


def test_a_podman_that_drops_gpu_requests_is_refused_and_a_newer_one_gets_cdi():
    with pytest.raises(StartError, match="ignores GPU requests"):
        check_engine(ON_A_GPU, ENFORCING, podman("4.9.3"))
    assert check_engine(ON_A_GPU, ENFORCING, podman("5.4.0")) == []
    (request,) = gpu_options(["GPU-1"], podman=True)["DeviceRequests"]
    assert request == {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-1"]}


@pytest.mark.parametrize(
    ("info", "ignored"),
    [
        (ENFORCING, []),
        (ENFORCING | ROOTLESS | {"CgroupDriver": "none"}, ["cpus", "memory", "pids"]),
        (ENFORCING | ROOTLESS | {"CgroupDriver": "systemd", "CpuCfsQuota": False}, ["cpus"]),
        (ENFORCING | {"SwapLimit": False}, ["memory"]),
    ],
)
def test_each_limit_that_would_be_ignored_is_named(info, ignored):
    warnings = check_engine(LIMITED, info, {})
    assert [text.split("resources.")[1].split("`")[0] for text in warnings] == ignored


def test_on_a_rootless_engine_the_caller_is_the_containers_root(monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 1000)
    rootless, rootful = (account(LIMITED, Image("id"), rootless) for rootless in (True, False))
    assert (rootless.user, rootless.foreign) == ("0:0", False)
    assert rootful.user.startswith("1000:")


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("failed to discover GPU vendor from CDI: no known GPU vendor found", "Container Toolkit"),
        ("CDI device injection failed: unresolvable CDI devices nvidia.com/gpu=GPU-1", "cdi generate"),
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.6", "older CUDA"),
        ("nvidia-container-cli: initialization error: nvml error: driver/library version mismatch", "reboot"),
    ],
)
def test_start_errors_of_newer_engines_have_their_fix(words, fix):
    assert fix in start_error(words).fix


def events(*actions, others=0):
    mine = [{"Action": action, "Actor": {"ID": "mine"}} for action in actions]
    return [*mine, *[{"Action": "exec_start", "Actor": {"ID": "other"}}] * others]


@pytest.mark.parametrize(
    ("remembered", "live_restore", "expected"),
    [
        (events(), False, "engine"),
        (events("kill", "die"), False, "engine"),  # a returning engine stopped it
        (events("kill", "die"), True, "outside"),
        (events("kill", "die", others=254), False, "outside"),  # its start has scrolled out
        (events("start", "kill", "die"), False, "outside"),
        (events("start", "die"), False, None),
    ],
)
def test_a_restart_is_told_from_a_stop_by_what_the_engine_remembers(remembered, live_restore, expected):
    assert judge("mine", remembered, live_restore) == expected
