"""`commit: true`, on a real engine."""

import time

import pytest

from contrun.checkpoint.container import images
from contrun.runtime.docker import commits
from contrun.runtime.registry import job_of
from contrun.store.home import Home
from tests.checkpoint.saves import TORCH, read, write
from tests.checkpoint.steering import OBEDIENT, UNLOADABLE, end, listed, restored, start, take, warned
from tests.rig.images import BUSYBOX

COMMIT = {"commit": True, "paths": []}
REPORTING = f'echo "inside: $(cat /tmp/state* 2>/dev/null)."; {OBEDIENT}'


def inside(contrun, run, script):
    contrun("exec", run, "--", "sh", "-c", script)


def tags(contrun, run):
    found = contrun.engine.client.api.images(f"contrun-checkpoint/{run}")
    return sorted(tag.partition(":")[2].partition("-")[0] for image in found for tag in image["RepoTags"])


def test_the_next_attempt_has_what_the_dead_container_held(contrun):
    contrun.env["TOKEN"] = "hunter2-hunter2"
    run, exp = start(contrun, COMMIT | {"keep": 2}, command=REPORTING, image=BUSYBOX, secrets=["TOKEN"])
    assert "saved nothing" in contrun("checkpoint", run, code=1).stderr
    write(exp, {"note": "a commit leaves it out"})
    assert "checkpoint.paths" in contrun("checkpoint", run, code=1).stderr
    for value in "123":
        inside(contrun, run, f"printf {value} > /tmp/state")
        newest = take(contrun, run)
    assert take(contrun, run) == newest
    assert listed(contrun, run)[newest]["pause"] == 0
    assert restored(contrun, run, newest) == {"tmp/state": b"3"}

    end(exp, 1, "printf 4 > /tmp/state; exit 1")
    contrun.wait_for_log(run, "inside: 4.")
    end(exp, 2, "printf 5 > /tmp/state")
    record = contrun.wait(run)
    assert {one["kind"] for one in record["checkpoints"]} == {"commit"}
    assert restored(contrun, run, "latest") == {"tmp/state": b"5"}
    assert tags(contrun, run) == list(listed(contrun, run)) and len(record["checkpoints"]) == 2
    assert contrun.containers() == []

    api, image = contrun.engine.client.api, list(listed(contrun, run).values())[-1]["image"]
    ours, original = (api.inspect_image(one)["Config"] for one in (image, BUSYBOX))
    assert (ours["Entrypoint"] or None) == original["Entrypoint"]
    assert not any("=" in line for line in set(ours["Env"]) - set(original["Env"] or ()))
    assert b"hunter2" not in b"".join(api.get_image(image))

    contrun("rm", run, "-y")
    assert api.images(filters={"label": f"contrun.home={contrun.home}"}, all=True) == []


def test_a_job_that_logs_all_the_time_is_committed_whole_and_never_paused(contrun):
    data = contrun.write("data/large", "not the job's").parent
    command = """mkdir -p /out/empty; head -c 3000000 /dev/urandom > /out/a.bin; ln /out/a.bin /out/again
    ln -s a.bin /out/link; chown 12:34 /out/a.bin /out; chmod 4750 /out/a.bin; chmod 700 /etc; rm /bin/yes
    echo 1 > /mnt/beside; echo attempt 1; while :; do echo step; usleep 2000; done > /out/train.log"""
    began, keys = int(time.time()), {"image": BUSYBOX, "user": "root", "volumes": [f"{data}:/mnt/data"]}
    run, _ = start(contrun, COMMIT | {"keep": 99}, command=command, **keys)
    taken = take(contrun, run)
    image = listed(contrun, run)[taken]["image"]
    script = "stat -c '%n %F %a %u:%g %h' /out /out/* /mnt/beside; stat -c %a /etc; md5sum /out/link; ls /bin"
    client = contrun.engine.client
    copy = client.containers.run(
        image, ["sh", "-c", f"{script} /mnt/data/* 2>&-; true"], remove=True
    ).decode()
    assert copy == contrun("exec", run, "--", "sh", "-c", f"{script} /mnt/none 2>&-; true").stdout
    assert "/out/a.bin regular file 4750 12:34 2" in copy and "yes" not in copy.split()
    assert client.containers.run(image, ["head", "-n1", "/out/train.log"], remove=True) == b"step\n"
    filters = {"container": contrun.inspect(run)["attempts"][0]["container"], "event": "pause"}
    assert list(client.api.events(since=began, until=int(time.time()), filters=filters)) == []


@pytest.mark.wide
def test_an_ordinary_user_commits_a_logging_root_job_without_a_pause(make_contrun, engine, users):
    contrun = make_contrun(engine, user=users[0])
    command = "echo 1 > /state; sleep 2; echo attempt 1; while :; do echo >> /a.log; usleep 5000; done"
    run, _ = start(contrun, COMMIT | {"every": "4s", "keep": 99}, command=command, image=BUSYBOX, user="root")
    taken = take(contrun, run)
    assert listed(contrun, run)[taken]["pause"] == 0 and restored(contrun, run, taken)["state"] == b"1\n"


def test_a_job_that_saves_all_the_time_is_paused_and_told_why(contrun):
    command = (
        "echo attempt 1; while :; do n=$((n + 1)); echo $n >> /tmp/a; echo $n >> /tmp/b; usleep 5000; done"
    )
    run, _ = start(contrun, COMMIT | {"keep": 9}, command=command, image=BUSYBOX)
    taken = take(contrun, run)
    contrun("stop", run)
    first, second = (data.count(b"\n") for _, data in sorted(restored(contrun, run, taken).items()))
    assert first - second in (0, 1) and second
    assert listed(contrun, run)[taken]["pause_reason"].startswith("/tmp/")
    assert "paused the job for" in contrun("checkpoints", run).stdout


@pytest.mark.wide
def test_saves_that_follow_each_other_closely_are_whole_in_every_commit(contrun):
    command = """mkdir -p exp /tmp/out; echo attempt 1; until [ -e exp/whole ]; do usleep 50000; done
    while :; do n=$((n + 1)); echo $n >> /tmp/out/train.log
        { head -c 900 exp/whole; usleep 100000; tail -c +901 exp/whole; } > /tmp/out/net-$n.pt
        rm -f /tmp/out/net-$((n - 2)).pt; usleep 900000
    done"""
    run, exp = start(contrun, COMMIT | {"every": "4s", "keep": 99}, command=command, image=BUSYBOX)
    write(exp, {"whole": TORCH})
    contrun.wait_for(run, lambda record: len(record["checkpoints"]) >= 3)
    periodic = list(listed(contrun, run))
    contrun("stop", run)
    for checkpoint in periodic:
        files = restored(contrun, run, checkpoint)
        assert {data for name, data in files.items() if name.endswith(".pt")} == {TORCH}


@pytest.mark.wide
def test_commits_go_on_after_the_one_that_the_container_started_from_is_removed(contrun):
    logging = f"while :; do echo >> /tmp/a.log; usleep 5000; done & {REPORTING}"
    run, exp = start(contrun, COMMIT | {"keep": 1}, command=logging, image=BUSYBOX)
    end(exp, 1, "printf 1 > /tmp/state1; exit 1")
    contrun.wait_for_log(run, "attempt 2")
    for value in "234":
        inside(contrun, run, f"printf {value} > /tmp/state2")
        take(contrun, run)
    assert {one["attempt"] for one in listed(contrun, run).values()} == {2}
    assert {one["pause"] for one in listed(contrun, run).values()} == {0}
    end(exp, 2, "exit 2")
    contrun.wait_for_log(run, "inside: 14.")
    end(exp, 3, "true")
    contrun.wait(run)
    contrun("rm", run, "-y")
    assert contrun.engine.client.api.images(filters={"label": f"contrun.home={contrun.home}"}, all=True) == []


def test_a_lost_container_brings_back_the_last_pair(contrun):
    run, exp = start(contrun, {"commit": True}, command=REPORTING, image=BUSYBOX)
    inside(contrun, run, "printf 1 > /tmp/state; printf 1 > exp/state")
    pair = take(contrun, run)
    contrun("stop", run)
    contrun.wait(run, code=None)
    contrun("resume", run, "--set", "checkpoint.every=1h")
    contrun.wait_for_log(run, "attempt 2")
    inside(contrun, run, "printf 2 > /tmp/state; printf 2 > exp/state")
    contrun.engine.client.api.remove_container(contrun.inspect(run)["attempts"][1]["container"], force=True)
    if (
        contrun.wait_for(run, lambda record: record["attempts"][1]["cause"])["attempts"][1]["cause"]
        == "stopped"
    ):
        contrun.wait(run, code=None)
        contrun("resume", run)
    assert "inside: 1.\nattempt 3" in contrun.wait_for_log(run, "attempt 3")
    assert read(exp) == {"state": b"1"}
    assert restored(contrun, run, pair) == {"tmp/state": b"1", "exp/state": b"1"}


@pytest.mark.parametrize("pruned", [False, True], ids=["still there", "pruned"])
def test_turning_commits_on_takes_up_a_kept_container(contrun, pruned):
    command = 'echo "inside: $(cat /state)."; printf 1 > /state; echo "attempt $CONTRUN_ATTEMPT"; sleep 600'
    run = contrun.up(command=command, image=BUSYBOX, user="root")
    contrun.wait_for_log(run, "attempt 1")
    contrun("stop", run)
    warned(contrun, run, "which is kept")
    if pruned:
        contrun.engine.client.api.remove_container(contrun.inspect(run)["attempts"][0]["container"])
    contrun("resume", run, "--set", "checkpoint.commit=true")
    assert f"inside: {'' if pruned else 1}.\nattempt 2" in contrun.wait_for_log(run, "attempt 2")
    assert ["removed outside" in one for one in contrun.inspect(run)["warnings"]] == [True] * pruned


def test_a_damaged_data_file_in_mid_training_loses_nothing_in_the_container(contrun):
    run, exp = start(contrun, COMMIT | {"every": "1h"}, command=REPORTING, image=BUSYBOX)
    end(exp, 1, f"echo step 1; echo step 33; printf 30 > /tmp/state; {UNLOADABLE}")
    assert "inside: 30.\nattempt 2" in contrun.wait_for_log(run, "attempt 2")
    assert contrun.inspect(run)["attempts"][0]["cause"] == "bad_checkpoint"
    contrun("stop", run)
    assert "commit" in contrun("resume", run, "--set", "setup=true", code=2).stderr


def test_a_torn_file_in_paths_takes_the_container_back_with_it(contrun):
    run, exp = start(contrun, {"commit": True}, command=REPORTING, image=BUSYBOX)
    write(exp, {"model.pt": TORCH})
    inside(contrun, run, "printf 1 > /tmp/state")
    take(contrun, run)
    end(exp, 1, "printf 2 > /tmp/state; head -c 9 exp/model.pt > a; mv a exp/model.pt; exit 1")
    assert "inside: 1.\nattempt 2" in contrun.wait_for_log(run, "attempt 2")
    assert read(exp) == {"model.pt": TORCH}


def test_a_save_torn_inside_the_container_is_not_handed_on(contrun):
    command = f'echo "sizes:" $(cat /tmp/*.pt 2>/dev/null | wc -c) $(cat /tmp/note 2>/dev/null); {OBEDIENT}'
    run, exp = start(contrun, COMMIT, command=command, image=BUSYBOX)
    write(exp, {"whole": TORCH})
    inside(contrun, run, "cp exp/whole /tmp/model.pt; cp exp/whole /tmp/net-1.pt")
    take(contrun, run)
    # Only the last commit can undo an overwriting. A numbered save just goes, and the rest stays.
    end(exp, 1, "echo newer > /tmp/note; head -c 900 exp/whole > /tmp/model.pt; exit 1")
    assert f"sizes: {2 * len(TORCH)}\nattempt 2" in contrun.wait_for_log(run, "attempt 2")
    end(exp, 2, "echo newer > /tmp/note; head -c 900 exp/whole > /tmp/net-2.pt; exit 2")
    assert f"sizes: {2 * len(TORCH)} newer\nattempt 3" in contrun.wait_for_log(run, "attempt 3")


def test_an_image_that_was_removed_is_loaded_from_its_file_or_passed_over(contrun):
    run, _ = start(contrun, COMMIT, command=REPORTING, image=BUSYBOX)
    for value in "12":
        inside(contrun, run, f"printf {value} > /tmp/state")
        take(contrun, run)
    contrun("stop", run)
    contrun.wait(run, code=None)
    stored = Home(contrun.home).run(run)
    first = stored.state().checkpoints[0]
    images.save_image(stored, first, images.image_file(stored, first.id))
    commits.remove_images(stored)
    assert tags(contrun, run) == []
    contrun("resume", run)
    assert "inside: 1.\nattempt 2" in contrun.wait_for_log(run, "attempt 2")
    warned(contrun, run, "has been removed")


def test_commands_in_the_container_and_commits_never_lock_each_other_up(contrun):
    run, _ = start(
        contrun,
        COMMIT,
        command="echo attempt 1; while :; do echo >> /tmp/a.log; sleep 0.1; done",
        image=BUSYBOX,
    )
    stored = Home(contrun.home).run(run)
    job = job_of(stored, stored.state().last)

    def through_three_commits():
        assert job.execute(["echo", "in"], 80) == (0, b"in\n")
        return len(stored.state().ever_taken) >= 3

    while not through_three_commits():
        assert not stored.state().warnings


def test_layers_do_not_pile_up_and_the_image_runs_by_itself_with_its_own_entrypoint(contrun):
    # The label stands for earlier resumes, so that the third commit from here is one too many.
    label = f"LABEL {commits._STACKED}={commits._MOST_STACKED - 3}"
    contrun.write(
        "image/Dockerfile", f'FROM {BUSYBOX}\nENTRYPOINT ["env", "VIA=entrypoint"]\nENV A=image\n{label}\n'
    )
    command = """echo $CONTRUN_ATTEMPT >> /tmp/state; count=$(wc -l < /tmp/state)
    echo "step ${count}0"; echo "step ${count}1"; [ $count = 5 ]"""
    keys = {"build": "image", "env": {"A": "spec"}, "resume": {"delay": "0s"}}
    run = contrun.up(command=command, checkpoint=COMMIT, **keys)
    assert len(contrun.wait(run)["attempts"]) == 5
    assert restored(contrun, run, "latest")["tmp/state"] == b"1\n2\n3\n4\n5\n"
    client, image = contrun.engine.client, list(listed(contrun, run).values())[-1]["image"]
    assert len(client.api.inspect_image(image)["RootFS"]["Layers"]) < 5
    script = 'echo $VIA $A "$CONTRUN_RUN" $(cat /tmp/state)'
    assert client.containers.run(image, ["sh", "-c", script], remove=True) == b"entrypoint image  1 2 3 4 5\n"
    contrun("rm", run, "-y")
