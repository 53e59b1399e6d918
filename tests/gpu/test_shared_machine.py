"""Several users' runs on one machine's cards, through the real commands and engine."""

import os
import random
import time
from contextlib import suppress

import psutil
import pytest

from tests.gpu.jobs import UNTIL_TOLD, finish
from tests.rig.driver import FINAL
from tests.rig.images import BUSYBOX
from tests.rig.polling import PATIENCE, eventually

RUNS = 40 if os.environ.get("CONTRUN_TEST_WIDE") else 8

# The job itself finds out whether its card is another's: only one can make the card's folder.
CLAIMING = """
    echo "$CONTRUN_RUN" >>/marks/started
    mkdir "/marks/$NVIDIA_VISIBLE_DEVICES" || { echo "$CONTRUN_RUN" >>/marks/twice; exit 1; }
    sleep 1
    rmdir "/marks/$NVIDIA_VISIBLE_DEVICES"
"""


@pytest.fixture
def pair(nvml, engine, make_contrun, users):
    first = make_contrun(engine, user=users[0])
    second = make_contrun(engine, user=users[1], locks=first.locks)
    first.defaults = second.defaults = {"image": BUSYBOX}
    return first, second


@pytest.fixture
def marks(pair):
    folder = pair[0].root / "marks"
    folder.mkdir()
    folder.chmod(0o777)
    for name in ("started", "twice"):
        (folder / name).touch()
        (folder / name).chmod(0o666)
    return folder


@pytest.mark.timeout(900)
def test_runs_of_two_users_share_four_cards_while_contrun_is_killed_at_random(nvml, pair, marks):
    keys = {"command": CLAIMING, "gpus": 1, "volumes": [f"{marks}:/marks"], "network": "none"}
    submissions = [one.popen("up", one.spec(matrix={"N": list(range(RUNS // 2))}, **keys)) for one in pair]
    runs = [run for one in submissions for run in one.communicate()[0].decode().split()]
    assert len(set(runs)) == RUNS

    def started():
        return (marks / "started").read_text().split()

    chance, kills, deadline = random.Random(5), 0, time.monotonic() + 8 * PATIENCE
    while len(started()) < RUNS and time.monotonic() < deadline:
        time.sleep(chance.uniform(0.05, 0.4))
        driver = chance.choice(pair)
        victims = driver.processes()
        if not victims:
            driver("ps")
        # Paced by progress, so that a slow machine gets as many kills as a fast one, and still ends.
        elif kills < 2 * len(started()) + 4:
            kills += 1
            if chance.random() < 0.1:
                driver.kill_processes()
            else:
                with suppress(psutil.NoSuchProcess):
                    chance.choice(victims).kill()

    def records():
        found = [record for driver in pair for record in driver.json("ps", "-a", "--json")]
        return all(record["state"] in FINAL for record in found) and found

    ended = eventually(records, interval=0.5)
    assert (marks / "twice").read_text() == ""
    assert sorted(started()) == sorted(runs)
    assert [record["state"] for record in ended] == ["succeeded"] * RUNS
    assert {record["attempts"][-1]["gpus"][0] for record in ended} == set(nvml.uuids)
    assert kills >= RUNS // 4
    eventually(lambda: not any(card["holders"] for card in pair[0].json("gpus", "--json")))
    eventually(lambda: not any(driver.containers() for driver in pair))


def test_a_sweep_leaves_a_turn_to_a_user_who_comes_later(nvml, pair, marks):
    nvml.reset(1)
    sweeper, latecomer = pair
    command = f'echo "$CONTRUN_RUN" >>{marks}/started; until [ -e {marks}/go ]; do sleep 0.1; done'
    keys = {"command": command, "gpus": 1, "runtime": "host"}
    sweep = sweeper.up_all(matrix={"N": [0, 1, 2]}, **keys)
    sweeper.wait_for_state(sweep[0], "running")
    late = latecomer.up(**keys)
    record = latecomer.wait_for(late, lambda record: sweep[0] in record["reason"])
    assert sweeper.user.name in record["reason"]
    assert sweep[0] in latecomer("ps").stdout
    (marks / "go").touch()
    sweeper("wait", "job")
    latecomer.wait_for_state(late, "succeeded")
    assert (marks / "started").read_text().split() == [sweep[0], sweep[1], late, sweep[2]]


@pytest.mark.parametrize("runtime", [{"image": BUSYBOX}, {"runtime": "host"}], ids=["docker", "host"])
def test_a_card_stays_taken_when_all_its_owners_contrun_processes_are_dead(nvml, pair, users, runtime):
    nvml.reset(1)
    owner, rival = pair
    held = owner.up(command=UNTIL_TOLD, gpus=1, **runtime)
    owner.wait_for_log(held, "started")
    work = owner.path(held)
    owner.kill_processes()

    waiting = rival.up(command="true", gpus=1, runtime="host")
    assert rival.wait_for(waiting, lambda record: held in record["reason"])["state"] == "queued"
    (holder,) = rival.json("gpus", "--json")[0]["holders"]
    assert (holder["run"], holder["user"]) == (held, users[0].name)
    (work / "done").touch()
    rival.wait_for_state(waiting, "succeeded")
    assert not owner.processes()
    owner.wait(held)


def test_a_user_whose_contrun_is_suspended_or_who_leaves_junk_wedges_nobody(nvml, pair):
    nvml.reset(1)
    sleeper, other = pair
    held = sleeper.up(command=UNTIL_TOLD, gpus=1, runtime="host")
    sleeper.wait_for_log(held, "started")
    ahead = sleeper.up(name="ahead", command="true", gpus=1, runtime="host")
    sleeper.wait_for(ahead, lambda record: held in record["reason"])
    junk = (
        "for kind in lease front quarantine; do mkfifo contrun-gpu.$kind.1; echo { >contrun-gpu.$kind.2; done"
    )
    assert sleeper.spawn(["sh", "-c", f"{junk}; chmod 0 *.2"], cwd=sleeper.locks).wait() == 0
    work, suspended = sleeper.path(held), sleeper.processes()
    for process in suspended:
        process.suspend()
    (work / "done").touch()
    other.wait(other.up(command="true", gpus=1, runtime="host"))
    for process in suspended:
        process.resume()
    sleeper.wait(held)
    sleeper.wait(ahead)


def test_one_users_quarantine_binds_another_who_may_lift_it(nvml, pair, users):
    nvml.reset(1)
    first, second = pair
    first("gpus", "quarantine", "0", "--reason", "fan rattles")
    assert second.json("gpus", "--json")[0]["quarantine"]["user"] == users[0].name
    run = second.up(command=UNTIL_TOLD, gpus=1, runtime="host")
    second.wait_for(run, lambda record: "quarantined: fan rattles" in record["reason"])
    second("gpus", "release", nvml.uuids[0])
    second.wait_for_log(run, "started")
    assert first.json("gpus", "--json")[0]["health"] == "ok"

    assert f"run {run} (job, {users[1].name}) is left running" in first("gpus", "quarantine", "0").stderr
    assert second.json("gpus", "--json")[0]["health"] == "quarantined"
    assert len(finish(second, run)["attempts"]) == 1
