"""Engines that can't run here, by the answers that their documentation and source give."""

import io
import os
import subprocess
import tarfile
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from contrun.checkpoint.container import container_files
from contrun.errors import ContrunError
from contrun.runtime import launcher
from contrun.runtime.docker import checks, engine
from contrun.runtime.docker.account import account
from contrun.runtime.docker.container import Written
from contrun.runtime.docker.interruption import judge
from contrun.runtime.docker.podman import as_dockers
from contrun.runtime.docker.refusals import check_engine, ends_at_logout, start_error
from contrun.runtime.docker.request import gpu_options, limits
from contrun.runtime.image import Image
from contrun.runtime.job import Launch, StartError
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
    ("user", "name", "added"),
    [
        ("4321:4321", "user4321", "user4321:x:4321:4321::/home/contrun:/bin/sh"),
        ("4321", "user4321", "user4321:x:4321:0::/home/contrun:/bin/sh"),
        ("0:0", "root", "root:x:0:0::/home/contrun:/bin/sh"),
        ("33:4321", "web", None),
        ("web", "web", None),
    ],
)
def test_a_uid_that_the_image_lacks_is_added_to_its_users(user, name, added):
    image = Image("id", passwd="web:x:33:33::/var/www:/bin/sh\n")
    found = account(replace(LIMITED, user=user), image, rootless=True)
    assert (found.user, found.name, found.foreign) == (user, name, name != "root")
    assert found.passwd == (added and f"{image.passwd}{added}\n")


@pytest.mark.parametrize(
    ("rootless", "cgroups", "manager", "controllers", "asked", "advice"),
    [
        (True, "v1", "cgroupfs", [], [], "boot with cgroup v2"),
        (True, "v2", "cgroupfs", ["cpu", "memory", "pids"], [], "systemctl --user"),
        (True, "v2", "systemd", ["memory", "pids"], ["Memory", "MemorySwap", "PidsLimit"], "Delegate="),
        (False, "v1", "systemd", ["cpu", "pids"], ["NanoCpus", "PidsLimit"], "cgroup_enable=memory"),
        (False, "v2", "systemd", ["cpu", "pids"], ["NanoCpus", "PidsLimit"], "cgroup_disable"),
    ],
)
def test_only_limits_that_hold_are_asked_for_and_the_advice_fits(
    rootless, cgroups, manager, controllers, asked, advice
):
    host = {"cgroupVersion": cgroups, "cgroupManager": manager, "cgroupControllers": controllers}
    info = as_dockers({"host": host | {"security": {"rootless": rootless}}, "store": {"graphRoot": "/"}})
    assert list(limits(LIMITED, info, podman=True)) == [*asked, "ShmSize"]
    findings = checks.judge(checks.Engine("", info, podman("5.4.0")))
    (fix,) = {one.fix for one in findings if one.check == "limits"}
    assert advice in fix and (cgroups == "v1" or "cgroup v2" not in fix)


@pytest.mark.parametrize(("size", "copied"), [(0, True), (100, False)], ids=["a socket", "a file"])
def test_an_archive_that_lacks_a_file_is_no_copy(size, copied, tmp_path, monkeypatch):
    folder, archive = tarfile.TarInfo("exp"), io.BytesIO()
    folder.type = tarfile.DIRTYPE
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(folder)

    def archives(endpoint, container, paths, missing_ok=False):
        return [(path, size, [archive.getvalue()]) for path in paths]

    monkeypatch.setattr(container_files, "archives", archives)
    run = SimpleNamespace(record=SimpleNamespace(engine=None), attempt_folder=lambda _: tmp_path)
    job = SimpleNamespace(run=run, attempt=SimpleNamespace(number=1), reference="")
    paths = frozenset(("/exp", "/exp/last"))
    with nullcontext() if copied else pytest.raises(container_files.NotCopied, match="left out /exp/last"):
        container_files.copy_out(job, Written(paths, paths), SimpleNamespace(beat=lambda *_: None))
    assert (tmp_path / "container").exists() == copied


def test_podmans_own_cap_on_threads_is_lifted():
    assert limits(ON_A_GPU, ENFORCING, podman=True)["PidsLimit"] == -1
    assert "PidsLimit" not in limits(ON_A_GPU, ENFORCING, podman=False)


def test_the_engine_is_found_and_then_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_RUNTIME_DIR": str(tmp_path), "DOCKER_CONFIG": str(tmp_path)})
    monkeypatch.setattr(os, "access", lambda path, _: path.startswith(str(tmp_path)) and os.path.exists(path))
    monkeypatch.setattr(engine, "DEFAULT_ENDPOINT", f"unix://{tmp_path}/machine.sock")
    monkeypatch.setattr(engine, "_chosen", [])
    monkeypatch.setattr("shutil.which", lambda name: name == "podman")
    with pytest.raises(ContrunError, match=r"enable --now podman\.socket"):
        engine.check_reachable(engine.find_endpoint())
    (tmp_path / "podman").mkdir()
    for socket in ("podman/podman.sock", "docker.sock", "machine.sock"):
        (tmp_path / socket).touch()
        engine._chosen.clear()
        assert engine.find_endpoint() == f"unix://{tmp_path}/{socket}"
    (tmp_path / "machine.sock").unlink()
    assert engine.find_endpoint() == engine.DEFAULT_ENDPOINT


def test_an_engine_that_ends_with_the_login_is_warned_of(monkeypatch):
    monkeypatch.setattr("contrun.runtime.docker.refusals.caller_name", lambda: "nobody-who-lingers")
    assert "enable-linger" in ends_at_logout("unix:///run/user/1000/podman/podman.sock")[1]
    assert ends_at_logout(engine.DEFAULT_ENDPOINT) is None


@pytest.mark.parametrize(("ulimits", "expected"), [({}, "2048\n"), ({"nofile": (1024, 2048)}, "1024\n")])
def test_a_low_limit_on_open_files_is_raised_unless_the_spec_sets_it(ulimits, expected):
    spec = Spec("job", "ulimit -n", resources=Resources(ulimits=ulimits))
    plan = launcher.plan(spec, Launch(spec.command), (), {}, None)
    script = f"ulimit -Sn 1024; ulimit -Hn 2048\n{plan}_cr_job"
    assert subprocess.check_output(["sh", "-c", script], text=True, stderr=subprocess.STDOUT) == expected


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
