"""A job gets exactly the cards that were free, by UUID."""

from tests.rig.images import derive
from tests.run.jobs import gate, release


def cards_variable(contrun):
    return "NVIDIA_VISIBLE_DEVICES" if contrun.engine else "CUDA_VISIBLE_DEVICES"


def test_with_one_of_two_cards_held_by_a_stranger_the_job_gets_the_other(any_contrun, nvml):
    contrun = any_contrun
    nvml.reset(2)
    nvml.occupy(0)
    contrun.write("train.sh", f"echo ${cards_variable(contrun)}\nexport CUDA_VISIBLE_DEVICES=3\n{gate()}")
    # The card that the script picks for itself is pointed out.
    done = contrun("up", contrun.spec(code=".", gpus=1, command="bash train.sh"))
    assert "train.sh:2" in done.stderr and "CUDA_VISIBLE_DEVICES" in done.stderr
    run = done.stdout.strip()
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


def test_a_run_without_gpus_sees_none_though_its_image_asks_for_all(contrun, docker_bench):
    name = f"contrun-test/cuda:{contrun.root.name}"
    derive(contrun.engine.client, name, "ENV NVIDIA_VISIBLE_DEVICES=all", home=contrun.home)
    assert docker_bench.output("echo $NVIDIA_VISIBLE_DEVICES", image=name) == "void\n"
    assert not docker_bench.container["HostConfig"]["DeviceRequests"]
