"""Cards that fail under a real run."""

import pytest

from tests.gpu.jobs import UNTIL_TOLD, finish
from tests.rig.images import cuda_image
from tests.rig.nvml import GB
from tests.rig.polling import eventually

TRAINER = """
    mkdir -p ckpt; step=$(cat ckpt/step 2>/dev/null || echo 0)
    echo "from step $step on $NVIDIA_VISIBLE_DEVICES"
    while [ $step -lt 20 ]; do
        step=$((step + 1)); echo "step $step"
        echo $step >next; mv next ckpt/step
        [ $step = 10 ] && sleep 600
    done; true
"""


def health(contrun):
    return [card["health"] for card in contrun.json("gpus", "--json")]


def causes(record):
    return [(attempt["cause"], *attempt["gpus"]) for attempt in record["attempts"]]


def warned(text):
    return lambda record: any(text in warning for warning in record["warnings"])


@pytest.mark.slow
def test_a_run_whose_card_is_lost_ends_well_on_another_from_its_checkpoint(nvml, contrun):
    first, second = nvml.uuids[:2]
    checkpoint = {"every": "1s", "paths": ["ckpt"]}
    run = contrun.up(command=TRAINER, gpus=1, workdir="/job", checkpoint=checkpoint)
    contrun.wait_for_log(run, "step 10")
    contrun.wait_for(run, lambda record: record["checkpoints"])
    nvml.lose(0)
    record = contrun.wait(run)
    assert causes(record) == [("gpu_fault", first), ("completed", second)]
    assert f"from step 10 on {second}\n" in contrun.logs(run)
    assert health(contrun) == ["quarantined", "ok", "ok", "ok"]
    assert contrun.json("gpus", "--json")[0]["uuid"] == first
    assert "only on GPU 0" in " ".join(contrun("why", run).stdout.split())
    assert "still lost" in contrun("gpus", "release", "0", code=1).stderr


@pytest.mark.slow
def test_only_hardware_faults_end_an_attempt_and_the_run_waits_for_a_card(nvml, host_contrun):
    contrun = host_contrun
    nvml.reset(2)
    run = contrun.up(command=UNTIL_TOLD, gpus=1, resume="on")
    contrun.wait_for_log(run, "started")

    def heard():
        nvml.xid(0, 13)  # again and again, as it reaches only a probe that has started
        return '"xid"' in "".join(path.read_text() for path in contrun.home.rglob("*.jsonl"))

    eventually(heard, interval=0.3)
    assert causes(contrun.inspect(run)) == [(None, nvml.uuids[0])]

    nvml.xid(0, 79)
    contrun.wait_for(run, lambda record: len(record["attempts"]) == 2 and record["state"] == "running")
    nvml.set(1, ecc_errors=3)
    record = contrun.wait_for(run, lambda record: record["reason"].count("is quarantined") == 2)
    assert record["state"] == "queued" and "Xid 79" in record["reason"] and "ECC" in record["reason"]

    contrun("gpus", "release", "1")
    expected = [("gpu_fault", nvml.uuids[0]), ("gpu_fault", nvml.uuids[1]), ("completed", nvml.uuids[1])]
    assert causes(finish(contrun, run)) == expected


def test_a_card_that_fails_as_its_job_dies_is_found_by_the_last_look(nvml, host_contrun):
    contrun = host_contrun
    command = f'{UNTIL_TOLD}; [ "$CONTRUN_ATTEMPT" = 2 ]'
    run = contrun.up(command=command, gpus=1, resume="on")
    contrun.wait_for_log(run, "started")
    done = contrun.path(run) / "done"
    nvml.lose(0)
    done.touch()
    assert causes(contrun.wait(run)) == [("gpu_fault", nvml.uuids[0]), ("completed", nvml.uuids[1])]
    assert health(contrun)[0] == "quarantined"


def test_a_card_lost_while_no_contrun_process_lived_is_found_on_adoption(nvml, host_contrun):
    contrun = host_contrun
    run = contrun.up(command=f'[ "$CONTRUN_ATTEMPT" = 2 ] || {{ {UNTIL_TOLD}; }}', gpus=[2, 1], resume="on")
    contrun.wait_for_log(run, "started")
    contrun.kill_processes()
    nvml.lose(2)
    contrun.wait_for(run, lambda record: "GPU 2 is quarantined" in record["reason"])
    assert health(contrun) == ["ok", "ok", "quarantined", "ok"]
    nvml.mend(2)
    contrun("gpus", "release", "2")
    assert [attempt["cause"] for attempt in contrun.wait(run)["attempts"]] == ["gpu_fault", "completed"]


@pytest.mark.slow
def test_a_container_cut_off_from_its_card_is_recreated_on_it(nvml, contrun):
    failing = "#!/bin/sh\necho 'Failed to initialize NVML: Unknown Error'; exit 255\n"
    tool = contrun.write("nvidia-smi", failing, mode=0o755)
    command = '[ "$CONTRUN_ATTEMPT" = 2 ] || { nvidia-smi; sleep 600; }'
    run = contrun.up(command=command, gpus={"prefer": [1]}, volumes=[f"{tool}:/usr/bin/nvidia-smi:ro"])
    record = contrun.wait(run)
    assert causes(record) == [("gpu_fault", nvml.uuids[1]), ("completed", nvml.uuids[1])]
    assert len({attempt["container"] for attempt in record["attempts"]}) == 2
    assert health(contrun) == ["ok"] * 4


@pytest.mark.slow
def test_an_images_cuda_is_checked_against_the_cards(nvml, contrun):
    nvml.reset(2, capability=(8, 6))
    nvml.set(1, capability=(6, 1))
    old = cuda_image(contrun, "8.0.61")
    native, jit = contrun.up_all(image=old, command=UNTIL_TOLD, gpus=1, matrix={"N": [1, 2]})
    assert contrun.wait_for(jit, warned("JIT"))["gpus"] == [nvml.uuids[0]]
    record = finish(contrun, native)
    assert causes(record) == [("completed", nvml.uuids[1])] and not warned("JIT")(record)
    finish(contrun, jit)

    spec = contrun.spec("new", image=cuda_image(contrun, "13.0.1"), command="true", gpus=1)
    assert "(gpu_unsupported); upgrade the NVIDIA driver" in contrun("up", spec, code=1).stderr


def test_gpus_shows_each_card_and_says_what_is_wrong(nvml, host_contrun):
    contrun = host_contrun
    nvml.occupy(0, 1, 3 * GB)
    nvml.set(0, utilisation=87, temperature=91, power=240, throttle=["thermal"], compute_mode="exclusive")
    nvml.lose(1)
    nvml.set(2, power=None, temperature=None, memory_total=None)
    (piece,) = nvml.split(3, 1)
    _, busy, lost, plain, _, _, _, *notes = contrun("gpus").stdout.splitlines()
    for part in ("3GB / 11GB", "87%", "91C", "240W / 250W", "exclusive", "thermal", "process 1 ("):
        assert part in busy
    assert "lost" in lost and " ok " in plain
    assert notes == ["GPU 1 is lost", f"GPU 3:0 is {piece}"]
    assert "there is no GPU '7'" in contrun("gpus", "quarantine", "7", code=1).stderr
    assert "is not quarantined" in contrun("gpus", "release", "0").stderr


@pytest.mark.slow
def test_a_driver_that_never_answers_hangs_no_command(nvml, host_contrun):
    contrun = host_contrun
    nvml.hang()
    listing = contrun.popen("gpus")
    run = contrun.up(command="true", gpus=1)
    assert b"does not answer" in listing.communicate()[1] and listing.returncode == 1
    assert "does not answer" in contrun.inspect(run)["reason"]
    contrun.wait(contrun.up(name="cpu", command="true"))
    nvml.mend()
    contrun.wait(run)
