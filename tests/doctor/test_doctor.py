import json
from pathlib import Path

import pytest

from contrun.doctor import disks
from contrun.gpu.cards import Card
from contrun.runtime.docker import checks, trial
from tests.rig.images import BUSYBOX
from tests.rig.nvml import MISMATCH
from tests.run.jobs import refused


def examine(contrun, *flags, code=0):
    """The worst finding of each check. Whatever is not ok must name its fix."""
    report = contrun.json("doctor", "--json", *flags, code=code)
    assert report["ok"] == (code == 0)
    assert all(one["fix"] for one in report["findings"] if one["level"] != "ok")
    worst_last = sorted(
        report["findings"], key=lambda one: ["ok", "note", "warning", "problem"].index(one["level"])
    )
    return {one["check"]: f"{one['level']}: {one['message']}; {one['fix']}" for one in worst_last}


def test_a_sound_machine_passes_for_an_ordinary_user_and_nothing_is_left(nvml, make_contrun, engine, users):
    contrun = make_contrun(engine, user=users[0])
    found = examine(contrun)
    for check in ("permissions", "driver", "compute_mode", "persistence", "toolkit", "trial", "file_system"):
        assert found[check].startswith("ok"), found
    assert "4 x NVIDIA GeForce GTX 1080 Ti" in found["driver"] and "boot enable" in found["reboot"]
    assert not contrun.containers() and not list((contrun.home / "cache").iterdir())
    assert not engine.client.api.images(filters={"label": f"contrun.home={contrun.home}"})
    assert contrun("doctor", "--image", BUSYBOX).stdout.endswith("\nNo problems.\n")
    assert "docker pull" in examine(contrun, "--image", "localhost:1/absent", code=1)["trial"]


def test_without_docker_or_a_usable_state_folder_all_else_is_still_checked(nvml, host_contrun):
    host_contrun.env["CONTRUN_HOME"] = str(host_contrun.write("file", "") / "state")
    nvml.fail(None, MISMATCH)
    found = examine(host_contrun, code=1)
    assert "no Docker engine answers" in found["engine"] and "CONTRUN_HOME" in found["disk"]
    assert "different versions" in found["driver"] and "reboot" in found["driver"]
    assert found["logout"].startswith("ok")
    shown = host_contrun("doctor", code=1).stdout
    assert shown.count("fix: ") >= 3 and shown.endswith("3 problems.\n")


def test_each_card_in_a_bad_way_is_named(nvml, contrun):
    nvml.lose(0)
    nvml.set(1, compute_mode="prohibited")
    nvml.set(2, persistence=False)
    found = examine(contrun, code=1)
    assert "GPU 0 has fallen off the bus" in found["cards"]
    assert "nvidia-smi -i 1 -c DEFAULT" in found["compute_mode"] and "off for GPU 2" in found["persistence"]
    assert "with GPU 1" in found["toolkit"]


def test_a_missing_toolkit_a_forbidden_socket_and_a_hung_machine(nvml, make_engine, make_contrun, users):
    engine = make_engine(gpu_hook=False)
    contrun = make_contrun(engine, user=users[0])
    found = examine(contrun, code=1)
    assert "install the NVIDIA Container Toolkit" in found["toolkit"] and found["trial"].startswith("ok")
    assert "toolkit" in refused(contrun, "up", contrun.spec(command="true", gpus=1)).lower()

    nvml.hang()
    with engine.frozen():
        found = examine(contrun, "--timeout", "2s", code=1)
    assert "answer" in found["engine"] and "answer" in found["driver"]
    nvml.mend()

    engine.socket.chmod(0o600)
    assert "usermod -aG docker" in examine(contrun, code=1)["permissions"]


def test_a_full_disk(small_disk, make_contrun):
    contrun = make_contrun(home=small_disk.path / "state")
    found = examine(contrun, code=1)
    assert "free" in found["disk"] and "in memory" in found["file_system"]
    small_disk.fill()
    assert "No space left" in examine(contrun, code=1)["disk"]


@pytest.mark.parametrize(
    "driver, version, toolkit, level, fix",
    [
        ("cgroupfs", "20.10.24", trial.Toolkit(), "ok", ""),
        ("systemd", "27.5.1", trial.Toolkit(True, True, True), "warning", "cgroupdriver=cgroupfs"),
        ("systemd", "29.2.0", trial.Toolkit(True, False, True), "warning", "cgroupdriver=cgroupfs"),
        ("systemd", "29.2.0", trial.Toolkit(True, True, False), "warning", "create-dev-char-symlinks"),
        ("systemd", "29.2.0", trial.Toolkit(True, True, True), "ok", ""),
    ],
)
def test_the_reload_trap(driver, version, toolkit, level, fix):
    found = trial.reload_trap(checks.Engine("", {"CgroupDriver": driver}, {"Version": version}), toolkit)
    assert found.level == level and fix in (found.fix or "")


def test_what_cannot_be_set_up_here_is_judged_from_its_facts():
    assert "network mount (nfs4)" in disks.judge_file_system(Path("/home/a"), "nfs4", remote=True).message
    info = {"DockerRootDir": "/var/snap/docker/common", "MemoryLimit": False, "SecurityOptions": ["rootless"]}
    said = json.dumps([vars(one) for one in checks.judge(checks.Engine("", info, {}))])
    assert "snap" in said and "ignores `resources.memory`" in said and "rootless engine needs" in said

    card = Card("GPU-a", 0)
    outputs = ("/dev/nvidia[0-9]*", "/dev/nvidia0\nFailed to initialize NVML: Unknown Error", "/dev/nvidia0")
    assert [trial.judge_card_trial(card, one, True).level for one in outputs] == ["problem", "problem", "ok"]
