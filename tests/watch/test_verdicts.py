"""The watchdog's pure core, driven through hours of made-up time."""

from dataclasses import replace

import pytest

from contrun.spec.model import Watchdog
from contrun.watch.evidence import Frame, GpuOwner, GpuState, JobProcess, Thread, Wait
from contrun.watch.meter import Use
from contrun.watch.stillness import Stillness
from contrun.watch.verdict import Pace, judge, nan_is_sustained

LOCK, SLEEP = Wait("lock", "futex", False), Wait("sleep", "clock_nanosleep", True)
SPIN = GpuState("GPU-a", use=100, memory_traffic=0, power=70, power_limit=300)


def at(line, wait, state="S"):
    main = Thread(7, main=True, state=state, wait=wait, frames=(Frame("main", "train.py", line, True),))
    return [JobProcess(7, state=state, python=True, threads=(main,))]


class Job:
    def __init__(self, ports=False, shared=False, pace=None, paced=True, **settings):
        self.settings, self.ports, self.paced = Watchdog(**settings), ports, paced
        self.stillness = Stillness(pace or Pace(), self.settings.patience, ports=ports, shared=shared)
        self.verdict = None

    def passes(self, seconds, look, gpus=(), **amounts):
        """Spend time without progress. Returns the second at which a hang was called, if one was."""
        stillness = self.stillness
        for second in range(1, seconds + 1):

            def now(value, second=second):
                return value(second) if callable(value) else value

            stillness.advance(1)
            use = {"states": {7: now(look)[0].state}, "wakes": {7: 0}} | {
                k: now(v) for k, v in amounts.items()
            }
            stillness.measured(Use(**use), 1, 0, now(gpus))
            if second % 20 == 0:
                stillness.looked(now(look))
            spells = stillness.spells()
            self.verdict = judge(spells, stillness.pace, self.settings, paced=self.paced, ports=self.ports)
            if self.verdict and self.verdict.hang:
                return second
        stillness.progressed()
        return None


def near(seconds):
    return pytest.approx(seconds, abs=25)


def test_each_tier_has_its_threshold():
    assert Job().passes(9000, at(1, LOCK)) == near(120)
    assert Job().passes(9000, at(1, SLEEP)) == near(960)
    assert Job().passes(9000, at(1, None, "R"), [SPIN], cpu=1) == near(600)
    assert Job(silence=300).passes(9000, at(1, None, "R"), cpu=1) == 300


def test_busy_is_only_a_warning():
    job = Job()
    assert job.passes(9000, at(1, None, "R"), cpu=1) is None
    assert job.verdict.tier is None


@pytest.mark.parametrize(
    "work",
    [
        {"cpu": 0.08},
        {"cpu": lambda second: 2 * (second % 20 == 0)},
        {"read": 100_000},
        {"disk_written": 100_000},
        {"network": 100_000},
        {"gpus": [replace(SPIN, memory_traffic=50)]},
        {"states": {7: "R"}},  # runnable, but an overloaded machine gives it no time
        {"states": {}, "wakes": {}},  # on an engine whose processes can't be seen
    ],
)
@pytest.mark.parametrize("wait", [LOCK, SLEEP])
def test_any_work_clears_an_idle_job(work, wait):
    assert Job().passes(3000, at(1, wait), **work) is None


def test_telemetry_does_not_clear_a_deadlock():
    bursts = {"cpu": lambda second: 0.3 * (second % 15 == 0), "network": 5000, "written": 2000}
    assert Job().passes(3000, at(1, LOCK), **bursts) == near(120)


def test_a_slow_download_clears_a_waiting_job():
    assert Job().passes(3000, at(1, Wait("network")), network=5000) is None


def test_a_trickle_clears_a_waiting_job_however_slow():
    def receiving(second):
        (process,) = at(1, Wait("network", "recvfrom", None, "socket:[5]"))
        return [replace(process, threads=(replace(process.main, wakes=second // 300),))]

    assert Job().passes(5000, receiving) is None
    assert Job().passes(5000, receiving(0)) == near(960)


def test_a_main_thread_that_wakes_is_not_blocked():
    assert Job().passes(3000, at(1, LOCK), wakes=lambda second: {7: second // 50}) == near(960)


@pytest.mark.parametrize("options", [{"paced": False}, {"ports": True}])
def test_start_up_and_servers_are_only_warned_of_waiting(options):
    job = Job(**options)
    assert job.passes(5000, at(1, SLEEP)) is None
    assert job.verdict.tier == "waiting"
    assert Job(**options).passes(5000, at(1, LOCK)) == near(120)


def test_pace_is_learned_for_each_kind_apart():
    job = Job()
    assert job.passes(5400, at(1, None, "R"), cpu=1) is None
    assert job.passes(900, at(1, SLEEP)) is None
    next_attempt = Job(pace=job.stillness.pace)
    assert next_attempt.passes(9000, at(1, SLEEP)) == near(4500)
    assert job.passes(9000, at(1, LOCK)) == near(120)


def test_a_blocked_spell_that_ended_raises_the_threshold():
    job = Job()
    assert job.passes(100, at(1, LOCK)) is None
    assert job.passes(9000, at(1, LOCK)) == near(500)


def test_a_burst_inside_a_hang_teaches_no_pace():
    assert Job().passes(9000, at(1, LOCK), cpu=lambda second: 5 * (second == 100)) == near(220)


def test_a_script_that_sleeps_at_new_places_is_moving():
    assert Job().passes(5000, lambda second: at(second // 600, SLEEP)) is None
    assert Job().passes(5000, lambda second: at(second // 20 % 2, SLEEP)) == near(1000)


@pytest.mark.parametrize(
    ("gpus", "options"),
    [
        ([SPIN, replace(SPIN, use=0)], {}),
        ([replace(SPIN, power=250)], {}),
        ([replace(SPIN, power=None)], {}),
        ([replace(SPIN, memory_traffic=None)], {}),
        (lambda second: [replace(SPIN, power=60 + second % 2 * 60)], {}),
        ([SPIN], {"shared": True}),
        ([replace(SPIN, owners=(GpuOwner(99),))], {}),
    ],
)
def test_a_collective_needs_every_sign_on_the_cards(gpus, options):
    assert Job(**options).passes(3000, at(1, None, "R"), gpus, cpu=1) is None


def test_a_collective_needs_fixed_stacks_and_no_io():
    assert Job().passes(3000, lambda second: at(second // 20 % 3 * 10, None, "R"), [SPIN], cpu=1) is None
    assert Job().passes(3000, at(1, None, "R"), [SPIN], cpu=1, network=10_000) is None


def test_a_neighbours_work_delays_the_verdict_on_a_deadlock_and_clears_a_sleeper():
    crowded = [replace(SPIN, memory_traffic=50, owners=(GpuOwner(7, ours=True), GpuOwner(99)))]
    assert Job(shared=True).passes(3000, at(1, LOCK), crowded) == near(960)
    assert Job(shared=True).passes(3000, at(1, SLEEP), crowded) is None
    assert Job(shared=True).passes(3000, at(1, SLEEP), lambda second: crowded[: second % 2]) is None


def test_a_desktop_on_the_card_only_delays_the_verdict_on_a_deadlock():
    assert Job().passes(3000, at(1, LOCK), [replace(SPIN, use=12)]) == near(960)


@pytest.mark.parametrize(
    ("reports", "seconds", "longest", "sustained"),
    [(500, 60, 0, False), (10, 120, 0, True), (2, 9000, 0, False), (3, 500, 0, False), (3, 960, 0, True),
     (500, 400, 100, False)],
)  # fmt: skip
def test_nan_must_last(reports, seconds, longest, sustained):
    assert nan_is_sustained(reports, seconds, Pace(nan=longest), Watchdog()) == sustained
