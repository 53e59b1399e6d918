"""Cards that fail under a real run."""

import pytest

from contrun.gpu.guard import GpuGuard
from contrun.gpu.leases import default_folder
from contrun.gpu.probe import Probe
from contrun.gpu.quarantine import Quarantines
from tests.gpu.jobs import UNTIL_TOLD, finish
from tests.rig.images import cuda_image
from tests.rig.nvml import GB
from tests.rig.polling import PATIENCE, eventually
from tests.watch.watched import supervise_with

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


def quarantined():
    return [one.body.uuid for one in Quarantines(default_folder()).active()]


def warned(text):
    return lambda record: any(text in warning for warning in record["warnings"])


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
    contrun.kill_processes()
    nvml.lose(1)  # which the next supervisor finds as it adopts the job
    record = contrun.wait_for(run, lambda record: record["reason"].count("is quarantined") == 2)
    assert (
        record["state"] == "queued"
        and "Xid 79" in record["reason"]
        and "GPU 1 is quarantined" in record["reason"]
    )
    assert health(contrun) == ["quarantined"] * 2

    nvml.mend(1)
    contrun("gpus", "release", "1")
    expected = [("gpu_fault", nvml.uuids[0]), ("gpu_fault", nvml.uuids[1]), ("completed", nvml.uuids[1])]
    assert causes(finish(contrun, run)) == expected


@pytest.fixture
def guarded(nvml, folder):
    """Supervises a simulation on these cards, with the real guard and probe."""

    def supervise(run, *indices):
        with Probe() as probe:
            probe.fresh(PATIENCE)
            return supervise_with(
                run, lambda live: GpuGuard(live, probe), [nvml.uuids[one] for one in indices]
            )

    return supervise


def test_a_card_that_fails_as_its_job_dies_is_found_by_the_last_look(nvml, simulate, guarded):
    run = simulate("sleep 600", gpus=1, resume="on")
    run.at(3, lambda: (nvml.lose(0), run.runtime.interrupt(1)))
    record = guarded(run, 0)
    assert causes(record) == [("gpu_fault", nvml.uuids[0])] and record["state"] == "queued"
    assert run.state.last.ending is None and quarantined() == [nvml.uuids[0]]


@pytest.mark.parametrize("fault", ["lost", "ECC"])
def test_of_two_cards_only_the_one_that_failed_before_the_guard_began_is_blamed(
    nvml, simulate, guarded, fault
):
    if fault == "lost":
        nvml.lose(2)
    else:
        nvml.set(2, ecc_errors=3)
    run = simulate("sleep 600", gpus=[2, 1], resume="on")
    record = guarded(run, 2, 1)
    assert (run.causes, record["state"]) == (["gpu_fault"], "queued")
    assert quarantined() == [nvml.uuids[2]]


def test_a_container_cut_off_from_its_card_is_recreated_on_it(nvml, contrun):
    failing = "#!/bin/sh\necho 'Failed to initialize NVML: Unknown Error'; exit 255\n"
    tool = contrun.write("nvidia-smi", failing, mode=0o755)
    command = '[ "$CONTRUN_ATTEMPT" = 2 ] || { nvidia-smi; sleep 600; }'
    run = contrun.up(command=command, gpus={"prefer": [1]}, volumes=[f"{tool}:/usr/bin/nvidia-smi:ro"])
    record = contrun.wait(run)
    assert causes(record) == [("gpu_fault", nvml.uuids[1]), ("completed", nvml.uuids[1])]
    assert len({attempt["container"] for attempt in record["attempts"]}) == 2
    assert health(contrun) == ["ok"] * 4


def test_an_images_cuda_is_checked_against_the_cards(nvml, contrun):
    nvml.reset(1, capability=(8, 6))
    contrun.wait_for(
        contrun.up(image=cuda_image(contrun, "8.0.61"), command=UNTIL_TOLD, gpus=1), warned("JIT")
    )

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


def test_a_driver_that_never_answers_hangs_no_command(nvml, host_contrun):
    contrun = host_contrun
    nvml.hang()
    listing = contrun.popen("gpus")
    run = contrun.up(command="true", gpus=1)
    assert b"does not answer" in listing.communicate()[1] and listing.returncode == 1
    contrun.wait_for(run, lambda record: "does not answer" in record["reason"])
    contrun.wait(contrun.up(name="cpu", command="true"))
    nvml.mend()
    contrun.wait(run)
