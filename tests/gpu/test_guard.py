"""What the guard makes of readings under a live attempt, in memory."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from contrun.gpu.cards import Card, CardProcess, Reading, Xid
from contrun.gpu.guard import GpuGuard
from contrun.gpu.quarantine import Quarantines
from contrun.spec.model import Gpus, Spec, Watchdog
from tests.rig.nvml import GB
from tests.rig.polling import eventually

CARD = Card("GPU-0", 0, "the card", processes=())
JOB_PID = 7


class Attempt:
    """Stands for the attempt, and for its context, job and probe."""

    number, gpus, ending = 1, (CARD.uuid,), None

    def __init__(self, folder, **keys):
        self.context = self.job = self.attempt = self
        self.spec = Spec("job", "true", **{"gpus": Gpus(1), "watchdog": Watchdog(patience=0), **keys})
        record = SimpleNamespace(lock_folder=folder)
        self.run = SimpleNamespace(id="run", record=record, home=None, attempt_folder=lambda _: folder)
        self.state = SimpleNamespace(cuda=None, image=None)
        self.quarantines, self.warnings, self.events = Quarantines(folder), {}, []
        self._guard, self._clock = GpuGuard(self, self), 0
        self.sees()

    def sees(self, *xids, **fields):
        """The ending that the guard asks for, given this reading."""
        self.read(*xids, **fields)
        self._clock += 100
        return self._guard.tick(self._clock)

    def read(self, *xids, **fields):
        now = time.monotonic()
        heard = tuple(Xid(CARD.uuid, number, now) for number in xids)
        self.reading = Reading((replace(CARD, **fields),), xids=heard, taken=now)

    def exits(self, code):
        """Whether the last look blames the card."""
        self.status = lambda: SimpleNamespace(exit_code=code, interrupted=False)
        self._guard.close()
        return "gpu_fault" in self.events

    @property
    def quarantined(self):
        return [one.body.reason for one in self.quarantines.active()]

    def warn(self, key, text):
        self.warnings = {name: said for name, said in {**self.warnings, key: text}.items() if said}

    def record(self, event):
        self.events.append(event.stored_as)

    def latest(self):
        return self.reading

    def fresh(self, _):
        return self.reading

    def pids(self):
        return [JOB_PID]

    def execute(self, argv, seconds):
        return 255, b"Failed to initialize NVML: Unknown Error"


@pytest.fixture
def attempt(tmp_path):
    return Attempt(tmp_path)


@pytest.mark.parametrize("xid", [48, 62, 64, 74, 79, 95, 119, 120, 140])
def test_a_fatal_xid_ends_the_attempt(attempt, xid):
    assert attempt.sees(xid).cause == "gpu_fault"
    assert f"Xid {xid}" in attempt.quarantined[0]


@pytest.mark.parametrize("xid", [46, 109, 110, 136, 143, 144, 150, 155, 156, 158])
def test_an_xid_that_needs_a_reset_closes_the_card_but_ends_no_job_that_carries_on(tmp_path, xid):
    for code in (0, 1):
        attempt = Attempt(tmp_path / str(code))
        assert attempt.sees(xid) is None
        assert f"Xid {xid}" in attempt.quarantined[0] and f"Xid {xid}" in attempt.warnings["gpu_sick"]
        assert attempt.exits(code) == bool(code)


@pytest.mark.parametrize("xid", [13, 31, 43, 45, 63, 68, 92, 94])
def test_any_other_xid_is_only_evidence(attempt, xid):
    assert attempt.sees(xid) is None and not attempt.exits(1)
    assert (attempt.events, attempt.quarantined, attempt.warnings) == (["xid"], [], {})


def test_the_driver_says_whether_an_nvlink_error_needs_a_reset(attempt):
    assert attempt.sees(145, needs_reset=False) is None and not attempt.quarantined
    assert attempt.sees(145, needs_reset=True) is None and "Xid 145" in attempt.quarantined[0]


def test_a_contained_error_excuses_its_count_for_everybody_but_no_later_one(attempt):
    assert attempt.sees(94, ecc_errors=1) is None
    attempt.read(ecc_errors=1)
    assert not attempt.quarantines.faults(attempt.reading) and not attempt.quarantined
    assert "2 uncorrected ECC errors" in attempt.sees(ecc_errors=2).reason


def test_a_silent_card_is_warned_of_and_blamed_only_if_its_job_fails(attempt):
    assert attempt.sees(unresponsive=True) is None
    assert "GPU 0 does not answer" in attempt.warnings["gpu_silent"]
    assert attempt.sees() is None and not attempt.warnings
    attempt.read(unresponsive=True)
    assert not attempt.exits(0) and not attempt.quarantined
    assert attempt.exits(1) and "stopped answering" in attempt.quarantined[0]


def test_a_job_that_still_has_its_card_open_is_warned_and_left_alone(tmp_path):
    (tmp_path / "output.log").write_text("Failed to initialize NVML: Unknown Error\n")
    for processes in (None, (CardProcess(JOB_PID, GB),)):
        attempt = Attempt(tmp_path)
        eventually(lambda one=attempt, listed=processes: one.sees(processes=listed) or one.warnings)
        assert "the container lost access" in attempt.warnings["gpu_cut_off"] and not attempt.events
    assert eventually(attempt.sees).detail["kind"] == "container" and not attempt.quarantined


def test_a_shared_run_is_warned_only_of_its_own_excess(tmp_path):
    attempt = Attempt(tmp_path, gpus=Gpus(1, share=True, memory=4 * GB))
    attempt.sees(processes=(CardProcess(JOB_PID, 3 * GB), CardProcess(8, 6 * GB)))
    assert not attempt.warnings
    attempt.sees(processes=(CardProcess(JOB_PID, 6 * GB),))
    assert "uses 6GB of shared GPU 0 but declared 4GB" in attempt.warnings["gpu_share"]
