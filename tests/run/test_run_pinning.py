"""A job gets exactly the cards that were free, by UUID."""

import os

from tests.rig.images import derive
from tests.run.jobs import gate, release


def cards_variable(contrun):
    return "NVIDIA_VISIBLE_DEVICES" if contrun.engine else "CUDA_VISIBLE_DEVICES"


def test_with_one_of_two_cards_held_by_a_stranger_the_job_gets_the_other(any_contrun, nvml):
    contrun = any_contrun
    nvml.reset(2)
    nvml.occupy(0)
    run = contrun.up(gpus=1, command=f"echo ${cards_variable(contrun)}; {gate()}")
    assert contrun.wait_for_log(run, "\n") == f"{nvml.uuids[1]}\n"
    assert contrun.inspect(run)["gpus"] == [nvml.uuids[1]]
    for container in contrun.job_containers():
        config = contrun.engine.client.api.inspect_container(container["Id"])["HostConfig"]
        assert [request["DeviceIDs"] for request in config["DeviceRequests"]] == [[nvml.uuids[1]]]
        assert config["SecurityOpt"] == ["label=disable"]

    second = contrun.up(name="second", gpus=1, command=f"echo ${cards_variable(contrun)}")
    assert contrun.inspect(second)["state"] == "queued"
    release(contrun, run)
    contrun.wait(second)
    assert contrun.logs(second) == f"{nvml.uuids[1]}\n"


def test_a_run_without_gpus_sees_none_though_its_image_asks_for_all(contrun, nvml):
    name = f"contrun-test/cuda:{os.path.basename(contrun.root)}"
    derive(contrun.engine.client, name, "ENV NVIDIA_VISIBLE_DEVICES=all", home=contrun.home)
    run = contrun.up(image=name, command=f"echo $NVIDIA_VISIBLE_DEVICES; {gate()}")
    assert contrun.wait_for_log(run, "\n") == "void\n"
    (container,) = contrun.job_containers()
    assert not contrun.engine.client.api.inspect_container(container["Id"])["HostConfig"]["DeviceRequests"]


def test_a_host_run_without_gpus_sees_none_though_the_shell_names_one(host_contrun, nvml):
    host_contrun.env["CUDA_VISIBLE_DEVICES"] = "0"
    run = host_contrun.up(command='echo "[${CUDA_VISIBLE_DEVICES-unset}]"')
    host_contrun.wait(run)
    assert host_contrun.logs(run) == "[]\n"


def test_a_script_that_picks_its_own_card_is_pointed_out(contrun, nvml):
    contrun.write("train.sh", "echo start\nexport CUDA_VISIBLE_DEVICES=3\n")
    done = contrun("up", contrun.spec(code=".", gpus=1, command="bash train.sh"))
    assert "train.sh:2" in done.stderr
    assert "CUDA_VISIBLE_DEVICES" in done.stderr
