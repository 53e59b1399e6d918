"""Each thing that can be missing gets one message with its fix, and leaves nothing behind."""

import dataclasses
import socket

import pytest

from tests.rig.images import BUSYBOX
from tests.rig.registry import Registry
from tests.run.jobs import refused


def test_no_engine_and_no_falling_back_to_the_host(host_contrun):
    spec = host_contrun.spec(image=BUSYBOX, command=f"touch {host_contrun.project}/ran")
    assert "no Docker engine" in refused(host_contrun, "up", spec)
    assert not (host_contrun.project / "ran").exists()


def test_no_permission_on_the_socket(make_contrun, engine, users):
    contrun = make_contrun(engine, user=dataclasses.replace(users[0], groups=()))
    assert f"usermod -aG docker {users[0].name}" in refused(contrun, "up", contrun.spec(command="true"))


def test_no_nvidia_driver(any_contrun, nvml):
    nvml.fail(None, 9)
    assert "driver" in refused(any_contrun, "up", any_contrun.spec(command="true", gpus=1))


def test_more_gpus_than_exist(any_contrun, nvml):
    nvml.reset(2)
    message = refused(any_contrun, "up", any_contrun.spec(command="true", gpus=3))
    assert "3" in message
    assert "2" in message


def test_no_such_image(contrun, cleanup):
    image = f"{cleanup.enter_context(Registry(contrun.engine)).address}/misspelt:1.4"
    message = refused(contrun, "up", contrun.spec(image=image, command="true"))
    assert image in message and "no such image or tag" in message


def test_a_registry_that_cannot_be_reached(contrun):
    image = "127.0.0.1:9/trainer"
    message = refused(contrun, "up", contrun.spec(image=image, command="true"))
    assert image in message and "can't reach the registry" in message and "docker load" in message


def test_a_port_that_is_taken(contrun):
    with contrun.engine.within_network(lambda: socket.create_server(("127.0.0.1", 0))) as taken:
        port = taken.getsockname()[1]
        assert str(port) in refused(contrun, "up", contrun.spec(command="true", ports=[f"{port}:6006"]))


def test_all_mistakes_of_a_spec_come_at_once(contrun):
    contrun.write("train.sh", b"echo one\r\necho two\r\n")
    spec = contrun.write(
        "bad.yaml",
        f"""
        image: {BUSYBOX}
        code: .
        command: sh train.sh
        environment: {{LR: 1}}
        volumes: [./absent:/data]
        secrets: [UNSET_KEY]
        """,
    )
    message = refused(contrun, "up", spec.name, code=2)
    for expected in ("bad.yaml:4", "bad.yaml:5", "bad.yaml:6", "UNSET_KEY", "CRLF"):
        assert expected in message


def test_code_whose_links_lead_out_of_it(host_contrun):
    host_contrun.write("kaldi/wsj/utils/run.pl", "")
    host_contrun.write("kaldi/s5/run.sh", "utils/run.pl")
    (host_contrun.project / "kaldi/s5/utils").symlink_to("../wsj/utils")
    spec = host_contrun.spec(code="kaldi/s5", command="sh run.sh")
    assert "live: true" in refused(host_contrun, "up", spec, code=1)


@pytest.mark.parametrize("command", ["logs", "wait", "stop", "inspect", "path", "exec", "rm"])
def test_a_run_that_does_not_exist(host_contrun, command):
    done = host_contrun(command, "absent", code=1)
    assert "absent" in done.stderr
    assert "fix:" in done.stderr
