"""The rig keeps the promises that other tests rest on."""

import errno
import os

import docker
import pytest

from tests.rig.driver import Contrun
from tests.rig.images import BUSYBOX, PYTHON
from tests.rig.polling import eventually


def test_eventually_reports_what_it_last_saw():
    with pytest.raises(AssertionError, match=r"for a run; last saw \[\]"):
        eventually(list, "a run", timeout=0.1)


def test_a_gpu_request_reaches_the_container(engine):
    request = docker.types.DeviceRequest(driver="nvidia", device_ids=["GPU-1"], capabilities=[["gpu"]])
    output = engine.client.containers.run(BUSYBOX, "env", device_requests=[request], remove=True)
    assert b"NVIDIA_VISIBLE_DEVICES=GPU-1\n" in output


@pytest.mark.slow
def test_an_engine_can_be_frozen_killed_and_removed(make_engine):
    engine = make_engine(live_restore=True)
    container = engine.client.containers.run(BUSYBOX, "sleep 600", detach=True, init=True)
    container.reload()
    pid = container.attrs["State"]["Pid"]
    with engine.frozen():
        assert not engine.answers()
    engine.kill()
    assert not engine.answers()
    engine.start()
    container.reload()
    assert container.attrs["State"]["Pid"] == pid
    engine.kill()
    engine.remove()
    assert not engine.folder.exists()
    eventually(lambda: not os.path.exists(f"/proc/{pid}/cwd"))


def test_closing_a_driver_ends_what_it_started_and_nothing_else(engine, contrun):
    bystander = contrun.spawn(["sleep", "600"])
    with Contrun(engine) as other:
        orphan = int(other.spawn(["sh", "-c", "setsid sleep 600 & echo $!"]).stdout.readline())
        engine.client.containers.run(
            PYTHON, "sleep 600", detach=True, labels={"contrun.home": str(other.home)}
        )
        assert len(other.containers()) == 1
    eventually(lambda: not os.path.exists(f"/proc/{orphan}/cwd"))
    assert other.containers() == []
    assert bystander.poll() is None


def test_an_ordinary_user_reaches_contrun_and_the_engine_over_ssh(make_contrun, engine, users, sshd):
    contrun = make_contrun(engine, user=users[0])
    line = "id -u && contrun --version && python -c 'import docker; print(docker.from_env().ping())'"
    out, err = sshd.connect(contrun, line).communicate()
    assert out.decode().splitlines() == [str(users[0].uid), contrun("--version").stdout.strip(), "True"], err


def test_the_small_disk_fills(small_disk):
    small_disk.fill()
    with pytest.raises(OSError) as failure:
        (small_disk.path / "file").write_text("x")
    assert failure.value.errno == errno.ENOSPC
    small_disk.free()
    (small_disk.path / "file").write_text("x")
