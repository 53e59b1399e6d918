import os
import subprocess
import sys

import psutil
import pytest

from contrun.gpu import probe, stuck
from contrun.gpu.cards import CardProcess
from tests.gpu.jobs import samplers
from tests.rig.nvml import GB, HANG, MISMATCH, MISSING, NO_PERMISSION, NOT_LOADED, UNKNOWN, UNSUPPORTED
from tests.rig.polling import PATIENCE, eventually


@pytest.fixture(autouse=True)
def lock_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRUN_LOCK_DIR", str(tmp_path))


def test_every_metric_comes_through_the_real_binding(nvml):
    nvml.set(1, utilisation=97, memory_utilisation=40, temperature=88, power=231.5, ecc_errors=2)
    nvml.set(1, throttle=["thermal", "power"], compute_mode="exclusive", persistence=False, capability=(8, 6))
    nvml.occupy(1, 1, 3 * GB)
    reading = probe.read(PATIENCE)
    card = reading.cards[1]
    assert (reading.driver, reading.cuda, reading.error) == ("535.183.01", "12.2", None)
    assert [one.uuid for one in reading.cards] == nvml.uuids
    assert (card.utilisation, card.memory_utilisation, card.temperature) == (97, 40, 88)
    assert (card.power, card.power_limit, card.throttle) == (231.5, 250, ("power", "thermal"))
    assert (card.compute_mode, card.persistence, card.capability) == ("exclusive", False, (8, 6))
    assert (card.processes, card.memory_used, card.ecc_errors) == (
        (CardProcess(1, 3 * GB),),
        3 * GB + 2**22,
        2,
    )
    assert (reading.cards[0].processes, reading.cards[0].throttle) == ((), ())
    eventually(lambda: not samplers())


@pytest.mark.parametrize("code", [UNSUPPORTED, MISSING, NO_PERMISSION])
def test_any_metric_may_be_missing(nvml, code):
    calls = """Name Brand CudaComputeCapability MemoryInfo MemoryInfo_v2 UtilizationRates
        Temperature PowerUsage EnforcedPowerLimit CurrentClocksThrottleReasons ComputeMode PersistenceMode
        TotalEccErrors MigMode ComputeRunningProcesses_v3 ComputeRunningProcesses_v2"""
    for call in calls.split():
        nvml.fail(0, code, f"nvmlDeviceGet{call}")
    nvml.fail(None, code, "nvmlEventSetCreate")
    nvml.fail(None, code, "nvmlSystemGetCudaDriverVersion")
    reading = probe.read(PATIENCE)
    assert reading.cards[0] == type(reading.cards[0])(nvml.uuids[0], 0)
    assert reading.cuda is None


def test_an_old_driver_lists_processes_through_the_older_call(nvml):
    nvml.fail(0, MISSING, "nvmlDeviceGetComputeRunningProcesses_v3")
    nvml.occupy(0, 1)
    assert probe.read(PATIENCE).cards[0].processes == (CardProcess(1, GB),)


@pytest.mark.parametrize(
    ("code", "kind", "fix"),
    [
        (NOT_LOADED, "no_driver", "modprobe"),
        (MISMATCH, "mismatch", "reboot"),
        (UNKNOWN, "unknown", "nvidia-smi"),
    ],
)
def test_a_driver_that_fails_comes_with_its_fix(nvml, code, kind, fix):
    nvml.fail(None, code)
    error = probe.read(PATIENCE).error
    assert error.kind == kind and fix in error.fix


def test_a_library_that_cannot_be_loaded(nvml):
    (nvml.folder / "libnvidia-ml.so.1").write_text("not a library" * 100)
    assert probe.read(PATIENCE).error.kind == "no_library"


@pytest.mark.slow
def test_dead_and_hanging_cards_hide_no_other_and_keep_their_names(nvml):
    with probe.Probe() as watching:
        watching.fresh(PATIENCE)
        nvml.xid(0, 79)
        nvml.lose(0)
        nvml.hang(1)
        nvml.fail(2, UNKNOWN)
        nvml.set(3, temperature=70)
        reading = watching.fresh(PATIENCE)
        assert [card.uuid for card in reading.cards] == nvml.uuids
        assert [card.lost for card in reading.cards] == [True, False, True, False]
        assert [card.unresponsive for card in reading.cards] == [False, True, False, False]
        assert reading.cards[3].temperature == 70
        assert [(xid.uuid, xid.number) for xid in reading.xids] == [(nvml.uuids[0], 79)]

        (child,) = eventually(lambda: len(samplers()) == 1 and samplers())
        threads = child.num_threads()
        watching.fresh(PATIENCE)
        assert child.num_threads() == threads
        nvml.mend(1)
        eventually(lambda: watching.fresh(PATIENCE).cards[1].temperature == 35)
    assert [card.identified for card in probe.read(PATIENCE).cards] == [False, True, False, True]


@pytest.mark.slow
def test_unknown_errors_from_all_cards_condemn_none(nvml):
    for index in range(4):
        nvml.fail(index, UNKNOWN)
    assert {(card.lost, card.unresponsive) for card in probe.read(PATIENCE).cards} == {(False, True)}


@pytest.mark.slow
def test_a_probe_with_a_focus_follows_its_cards_and_is_not_fooled_by_the_others_old_news(nvml):
    with probe.Probe(interval=0.05, focus=[nvml.uuids[1]]) as watching:
        watching.fresh(PATIENCE)
        nvml.set(1, temperature=80)
        eventually(lambda: watching.latest().cards[1].temperature == 80)
        for index in (0, 2, 3, 1):
            nvml.fail(index, UNKNOWN)
        card = eventually(lambda: (one := watching.latest().cards[1]).temperature is None and one)
        assert card.unresponsive and not card.lost
        nvml.mend(0)
        assert watching.fresh(PATIENCE).cards[1].lost


@pytest.mark.slow
def test_a_probe_with_a_focus_reads_the_other_cards_now_and_then(nvml, tmp_path, monkeypatch):
    hasty = tmp_path / "sampler.py"
    hasty.write_text(
        f"import json, sys; sys.path.insert(0, {os.path.dirname(probe.__file__)!r}); import sampler\n"
        "del sys.path[0]; sampler._BACKGROUND_SECONDS = 0.1; sampler.main(**json.loads(sys.argv[1]))"
    )
    monkeypatch.setattr(probe, "_SAMPLER", str(hasty))
    with probe.Probe(interval=0.05, focus=[nvml.uuids[0]]) as watching:
        watching.fresh(PATIENCE)
        for heat in (60, 70, 80):  # the first readings are of all cards anyway
            nvml.set(2, temperature=heat)
            eventually(lambda heat=heat: watching.latest().cards[2].temperature == heat)


def test_a_flood_of_application_xids_keeps_the_hardware_one(nvml):
    with probe.Probe() as watching:
        watching.fresh(PATIENCE)
        for number in [48, *[13] * 100]:
            nvml.xid(0, number)
        assert [xid.number for xid in watching.fresh(PATIENCE).xids] == [48, 13]


@pytest.mark.slow
def test_a_driver_that_never_answers_blocks_nobody_and_keeps_one_child(nvml):
    nvml.fail(None, HANG)
    assert probe.read(0.2).error.kind == "no_answer"
    eventually(lambda: not samplers())
    with probe.Probe(interval=0.1, patience=0.3) as watching:
        assert eventually(watching.latest).error.kind == "no_answer"
        assert watching.fresh(0.1).error.kind == "no_answer"
        assert len(samplers()) == 1
        nvml.mend()
        eventually(lambda: len(watching.fresh(1).cards) == 4)


def test_a_killed_child_is_replaced(nvml):
    with probe.Probe() as watching:
        watching.fresh(PATIENCE)
        (child,) = eventually(lambda: len(samplers()) == 1 and samplers())
        child.kill()
        nvml.set(0, temperature=60)
        eventually(lambda: [card.temperature for card in watching.fresh(5).cards][:1] == [60])


def test_the_child_leaves_with_its_parent_even_while_stuck(nvml):
    nvml.hang()
    code = "from contrun.gpu.probe import Probe; p = Probe(); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(gone)


@pytest.mark.parametrize("indices", [(), (2,)])
def test_what_holds_an_unkillable_child_is_not_asked_again_until_it_goes(nvml, indices):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unkillable:
        stuck.remember(unkillable.pid, indices)
        with probe.Probe() as watching:
            reading = watching.fresh(PATIENCE)
            if indices:
                assert [card.unresponsive for card in reading.cards] == [False, False, True, False]
            else:
                assert reading.error.kind == "no_answer" and not samplers()
            unkillable.communicate()
            watching.latest()
            assert [card.uuid for card in watching.fresh(PATIENCE).cards] == nvml.uuids


def test_mig_slices_are_cards_of_their_own(nvml):
    slices = nvml.split(1, 2)
    nvml.occupy(slices[1], 1)
    reading = probe.read(PATIENCE)
    first, second = reading.among(slices)
    assert reading.cards[1].mig and not first.mig
    assert (first.label, first.mig_parent, first.memory_total) == ("1:0", nvml.uuids[1], 5 * GB)
    assert (first.processes, second.processes) == ((), (CardProcess(1, GB),))
