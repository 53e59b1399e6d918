"""The watchdog's pure core, driven through hours of made-up time."""

from dataclasses import replace

import pytest

from contrun.spec.model import Watchdog
from contrun.watch.evidence import Frame, GpuOwner, GpuState, JobProcess, Thread, Wait
from contrun.watch.hangs.idle_time import IdleClock
from contrun.watch.hangs.verdict import Pace, judge, nan_is_sustained
from contrun.watch.metrics.meter import Use

LOCK, SLEEP = Wait("lock", "futex", False), Wait("sleep", "clock_nanosleep", True)
TIMED = Wait("lock", "futex", True)
SPIN = GpuState("GPU-a", use=100, memory_traffic=0, power=70, power_limit=300)


def at(line, wait, state="S"):
    main = Thread(7, main=True, state=state, wait=wait, frames=(Frame("main", "train.py", line, True),))
    return [JobProcess(7, state=state, python=True, threads=(main,))]


def printed(second):
    return 40 * (second % 30 == 0)


class Job:
    step = 2  # seconds between two measures

    def __init__(self, ports=False, shared=False, pace=None, paced=True, unsaved=0, **settings):
        self.settings, self.paced, self.unsaved = Watchdog(**settings), paced, unsaved
        self.idle_clock = IdleClock(
            pace or Pace(),
            self.settings.patience,
            ports=ports,
            shared=shared,
            declared="progress" in settings,
        )
        self.verdict = self.warned_at = None

    def passes(self, seconds, look, gpus=(), printed=0, chatter=False, **amounts):
        """Spend time without a step. Returns the second at which a hang was called, if one was.

        Any argument may be a function of the second. `chatter`: what is printed is new each time.
        """
        idle_clock, self.warned_at = self.idle_clock, None
        for second in range(self.step, seconds + 1, self.step):

            def now(value, second=second):
                return value(second) if callable(value) else value

            idle_clock.advance(self.step)
            if chatter and now(printed):
                idle_clock.progressed()
            processes = now(look)
            states = {one.pid: one.state for one in processes if one.state != "Z"}
            use = {"states": states, "wakes": dict.fromkeys(states, 0)}
            for name, amount in amounts.items():
                use[name] = now(amount) if isinstance(now(amount), dict) else self.step * now(amount)
            idle_clock.measured(Use(**use), self.step, now(printed), now(gpus))
            if second % 20 == 0:
                idle_clock.looked(processes)
            grounds = idle_clock.grounds(self.paced, self.unsaved + second)
            self.verdict = judge(idle_clock.times(), idle_clock.pace, self.settings, grounds)
            if self.verdict and self.verdict.hang:
                return second
            self.warned_at = self.warned_at or (self.verdict and second)
        idle_clock.progressed()
        idle_clock.advanced()
        return None


def near(seconds):
    return pytest.approx(seconds, abs=25)


def asleep(seconds, line=1):
    """Looks at a job that sleeps that long, again and again."""

    def look(second):
        (process,) = at(line, replace(SLEEP, seconds=seconds - second % seconds))
        return [replace(process, threads=(replace(process.main, wakes=second // seconds),))]

    return look


@pytest.mark.parametrize(
    ("look", "options", "tier", "warned", "ended"),
    [
        (at(1, LOCK), {}, "blocked", None, 120),
        (at(1, None, "R"), {"gpus": [SPIN], "cpu": 1}, "collective", None, 600),
        (at(1, TIMED), {}, "stalled", None, 960),
        (asleep(2), {}, "waiting", 960, 3600),
        (at(1, Wait("pipe", "read", False, "/data/feed", outside=True)), {}, "waiting", 960, 3600),
        (at(1, Wait("lock", "flock", False, holder=99)), {}, "waiting", 960, 3600),
    ],
)
def test_each_tier_has_its_thresholds(look, options, tier, warned, ended):
    job = Job()
    assert job.passes(4000, look, **options) == near(ended)
    assert job.verdict.tier == tier
    assert not warned or job.warned_at == near(warned)


def test_silence_ends_a_busy_job():
    assert Job(silence=300).passes(900, at(1, None, "R"), cpu=1) == 300


@pytest.mark.parametrize(("seconds", "told"), [(700, False), (3700, True)])
def test_busy_is_only_a_warning_and_is_told_late(seconds, told):
    job = Job()
    assert job.passes(seconds, at(1, None, "R"), cpu=1) is None
    assert (job.verdict.tier, job.verdict.notify, job.warned_at) == (None, told, 600)


@pytest.mark.parametrize("chatter", [True, False])
@pytest.mark.parametrize("look", [asleep(2), at(1, TIMED)])
def test_a_job_that_prints_while_its_step_stands_is_told_of_and_left(look, chatter):
    job = Job()
    assert job.passes(4000, look, printed=printed, chatter=chatter) is None
    assert (job.warned_at, job.verdict.notify) == (600, True)


def test_output_is_no_life_in_a_deadlock_or_beside_declared_progress():
    assert Job().passes(900, at(1, LOCK), printed=printed) == near(120)
    assert Job(progress="step (.*)").passes(4000, asleep(2), printed=printed) == near(3600)


@pytest.mark.parametrize(("seconds", "ended"), [(7000, 7120), (1000, 4120), (90_000, 3600)])
def test_a_sleep_that_ends_within_a_day_is_waited_out(seconds, ended):
    job = Job()
    look = asleep(seconds) if seconds < 86400 else at(1, replace(SLEEP, seconds=seconds))
    assert job.passes(9000, look) == near(ended)
    assert job.warned_at == 960


def test_a_sleep_of_unknown_length_may_be_a_long_one():
    assert Job().passes(9000, at(1, SLEEP)) is None


@pytest.mark.parametrize(
    ("unsaved", "look", "ended"),
    [(2000, at(1, TIMED), 2000), (10**6, at(1, TIMED), 14400), (2000, at(1, LOCK), 120)],
)
def test_short_of_a_deadlock_the_wait_is_as_long_as_the_work_at_stake(unsaved, look, ended):
    job = Job(unsaved=unsaved)
    assert job.passes(15000, look) == near(ended)
    assert job.warned_at == (960 if ended > 960 else None)


def test_the_next_attempt_gets_four_times_as_long_at_the_same_place():
    def ended(look):
        return Job(pace=Pace(ended={"train.py:1": 960})).passes(4000, look)

    assert ended(at(1, TIMED)) == near(3840)
    assert ended(at(2, TIMED)) == near(960)
    assert ended(at(1, LOCK)) == near(120)


@pytest.mark.parametrize(
    "work",
    [
        {"cpu": 0.08},
        {"cpu": lambda second: second % 20 == 0},
        {"read": 100_000},
        {"disk_written": 100_000},
        {"network": 100_000},
        {"gpus": [replace(SPIN, memory_traffic=50)]},
        {"states": {7: "R"}},  # runnable, but an overloaded machine gives it no time
        {"states": {}, "wakes": {}},  # on an engine whose processes can't be seen
    ],
)
@pytest.mark.parametrize("wait", [LOCK, TIMED])
def test_any_work_clears_an_idle_job(work, wait):
    assert Job().passes(1200, at(1, wait), **work) is None


def test_telemetry_does_not_clear_a_deadlock():
    bursts = {"cpu": lambda second: 0.15 * (second % 16 == 0), "network": 5000, "written": 2000}
    assert Job().passes(3000, at(1, LOCK), **bursts) == near(120)


def test_a_slow_download_clears_a_waiting_job():
    assert Job().passes(4000, at(1, Wait("network")), network=5000) is None


def test_a_trickle_clears_a_waiting_job_however_slow():
    def receiving(second):
        (process,) = at(1, Wait("network", "recvfrom", None, "socket:[5]", outside=True))
        return [replace(process, threads=(replace(process.main, wakes=second // 300),))]

    assert Job().passes(5000, receiving) is None
    assert Job().passes(5000, receiving(0)) == near(3600)


def test_a_main_thread_that_wakes_is_not_blocked():
    assert Job().passes(3000, at(1, LOCK), wakes=lambda second: {7: second // 50}) == near(960)


def test_a_stall_at_start_up_gets_as_long_as_a_wait_on_the_world():
    job = Job(paced=False)
    assert job.passes(5000, at(1, TIMED)) == near(3600)
    assert job.warned_at == 960
    assert Job(paced=False).passes(5000, at(1, LOCK)) == near(120)


def test_a_server_is_ended_only_for_a_deadlock():
    job = Job(ports=True)
    assert job.passes(5000, at(1, TIMED)) is None
    assert (job.verdict.tier, job.verdict.notify) == ("waiting", False)
    assert Job(ports=True).passes(5000, at(1, LOCK)) == near(120)


def test_pace_is_learned_for_each_kind_apart():
    job = Job()
    assert job.passes(5400, at(1, None, "R"), cpu=1) is None
    assert job.passes(900, asleep(2)) is None
    assert Job(pace=job.idle_clock.pace).passes(9000, asleep(2)) == near(4500)
    assert job.passes(9000, at(1, LOCK)) == near(120)


def test_a_blocked_spell_that_ended_raises_the_threshold():
    job = Job()
    assert job.passes(100, at(1, LOCK)) is None
    assert job.passes(9000, at(1, LOCK)) == near(500)


def test_a_burst_inside_a_hang_teaches_no_pace():
    assert Job().passes(9000, at(1, LOCK), cpu=lambda second: 3 * (second == 100)) == near(220)


def test_a_script_that_sleeps_at_new_places_is_moving():
    assert Job().passes(5000, lambda second: asleep(2, second // 600)(second)) is None
    assert Job().passes(5000, lambda second: asleep(2, second // 20 % 2)(second)) == near(3640)


def ranks(odd, spinners=1):
    """Rank 0 is process 7, with an idle card. The others spin."""
    pids = range(8, 8 + spinners)
    others = [
        replace(one, pid=pid, threads=(replace(one.main, tid=pid),))
        for pid in pids
        for one in at(9, None, "R")
    ]
    cards = [replace(SPIN, uuid=f"GPU-{pid}", owners=(GpuOwner(pid, ours=True),)) for pid in (7, *pids)]
    return {
        "look": lambda second: (odd(second) if callable(odd) else odd) + others,
        "gpus": [replace(cards[0], use=0), *cards[1:]],
        "cpu": spinners,
        "cpu_by_process": dict.fromkeys(pids, 2.0),
    }


def test_a_collective_with_one_idle_card_and_the_launchers_chatter():
    job = Job()
    assert job.passes(900, **ranks(at(1, LOCK), 7), network=2600, loopback=2600) == near(620)
    assert job.verdict.tier == "collective"


def test_ranks_that_spin_for_one_that_works_or_waits_on_the_world_are_not_deadlocked():
    assert Job().passes(4000, **ranks(at(1, None, "R")) | {"cpu_by_process": {7: 2.0, 8: 2.0}}) is None
    job = Job()
    assert job.passes(4000, **ranks(asleep(2))) == near(3620)
    assert job.verdict.tier == "waiting"


@pytest.mark.parametrize(
    ("gpus", "options"),
    [
        ([SPIN, replace(SPIN, uuid="GPU-b", use=None)], {}),
        ([replace(SPIN, power=250)], {}),
        ([replace(SPIN, power=None)], {}),
        ([replace(SPIN, memory_traffic=None)], {}),
        (lambda second: [replace(SPIN, power=60 + second % 4 * 30)], {}),
        ([SPIN], {"shared": True}),
        ([replace(SPIN, owners=(GpuOwner(99),))], {}),
    ],
)
def test_a_collective_needs_every_sign_on_the_cards(gpus, options):
    assert Job(**options).passes(900, at(1, None, "R"), gpus, cpu=1) is None


def test_a_collective_needs_fixed_stacks_and_no_io():
    assert Job().passes(3000, lambda second: at(second // 20 % 3 * 10, None, "R"), [SPIN], cpu=1) is None
    assert Job().passes(3000, at(1, None, "R"), [SPIN], cpu=1, network=10_000) is None


def test_a_neighbours_work_delays_the_verdict_on_a_deadlock_and_clears_a_sleeper():
    crowded = [replace(SPIN, memory_traffic=50, owners=(GpuOwner(7, ours=True), GpuOwner(99)))]
    assert Job(shared=True).passes(3000, at(1, LOCK), crowded) == near(960)
    assert Job(shared=True).passes(3000, at(1, TIMED), crowded) is None
    assert Job(shared=True).passes(3000, at(1, TIMED), lambda second: crowded[: second % 4]) is None


def test_a_desktop_on_the_card_only_delays_the_verdict_on_a_deadlock():
    assert Job().passes(3000, at(1, LOCK), [replace(SPIN, use=12)]) == near(960)


@pytest.mark.parametrize(
    ("reports", "seconds", "longest", "sustained"),
    [(500, 60, 0, False), (10, 120, 0, True), (2, 9000, 0, False), (3, 500, 0, False), (3, 960, 0, True),
     (500, 400, 100, False)],
)  # fmt: skip
def test_nan_must_last(reports, seconds, longest, sustained):
    assert nan_is_sustained(reports, seconds, Pace(nan=longest), Watchdog()) == sustained


@pytest.mark.parametrize(("eta", "sustained"), [(300, False), (9000, True)])
def test_a_training_that_is_nearly_over_is_left_to_finish_its_nan(eta, sustained):
    assert nan_is_sustained(50, 200, Pace(), Watchdog(), eta) == sustained
