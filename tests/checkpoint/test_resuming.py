"""What the next attempt finds, after each kind of damage to a real run's files."""

import pytest

from contrun.store.home import Home
from tests.checkpoint.saves import TORCH, place, read, write
from tests.checkpoint.steering import OBEDIENT, UNLOADABLE, end, listed, set_aside, start, take, warned
from tests.rig.polling import eventually


def next_attempt(contrun, run, exp, script="exit 1", number=1):
    end(exp, number, script)
    contrun.wait_for_log(run, f"attempt {number + 1}")
    return contrun.inspect(run)["attempts"][number]["resumed_from"]


def test_sound_live_files_win_over_a_checkpoint(any_contrun):
    contrun = any_contrun
    resume = {"command": f"echo resuming; {OBEDIENT}", "when": "exp/model-*.pt", "delay": "0s"}
    run, exp = start(contrun, resume=resume)
    assert next_attempt(contrun, run, exp, "echo step 1; echo step 2; exit 1") is None
    assert "resuming" not in contrun.logs(run)
    write(exp, {"model-9.pt": TORCH})
    take(contrun, run)
    write(exp.parent, {"ready/model-10.pt": TORCH, "ready/model-11.pt": TORCH[:700]})
    assert next_attempt(contrun, run, exp, "echo step 3; echo step 11; cp ready/* exp; exit 2", 2) == "live"
    assert "resuming\nattempt 3 from model-10.pt." in contrun.logs(run)
    assert set(read(exp)) == {"model-9.pt", "model-10.pt"}
    assert set_aside(exp) == {"model-11.pt": TORCH[:700]}


def test_a_torn_file_that_was_overwritten_brings_back_its_whole_save(host_contrun):
    contrun = host_contrun
    run, exp = start(contrun)
    write(exp, {"model.pt": TORCH, "step": "10", "train.log": "10\n", "vocabulary": "old"})
    checkpoint = take(contrun, run)
    script = "echo 20 > exp/step; echo 20 >> exp/train.log; truncate -s 500 exp/model.pt; exit 1"
    assert next_attempt(contrun, run, exp, script) == checkpoint
    assert read(exp) == {"model.pt": TORCH, "step": b"10", "train.log": b"10\n20\n", "vocabulary": b"old"}
    assert set_aside(exp) == {"model.pt": TORCH[:500], "step": b"20\n"}
    assert "exp/model.pt" in contrun("why", run).stdout


def test_a_kill_between_the_files_of_a_pair_brings_back_both(host_contrun):
    contrun = host_contrun
    run, exp = start(contrun)
    write(exp, {"model.dat": "10", "optimizer.dat": "10"})
    checkpoint = take(contrun, run)
    assert next_attempt(contrun, run, exp, "printf 20 > exp/model.dat; kill -9 $$") == checkpoint
    assert read(exp) == {"model.dat": b"10", "optimizer.dat": b"10"}


def test_a_stop_between_the_files_of_a_pair_makes_no_checkpoint_of_it(host_contrun):
    contrun = host_contrun
    run, exp = start(contrun, command=f"trap 'printf 20 > exp/model.dat; exit 143' TERM; {OBEDIENT}")
    write(exp, {"model.dat": "10", "optimizer.dat": "10"})
    checkpoint = take(contrun, run)
    contrun("stop", run, "--grace", "30s")
    assert list(listed(contrun, run)) == [checkpoint]
    contrun("resume", run)
    contrun.wait_for_log(run, "attempt 2")
    assert read(exp) == {"model.dat": b"10", "optimizer.dat": b"10"}


def test_a_job_that_removed_its_only_save_gets_it_back(host_contrun):
    run, exp = start(host_contrun)
    place("trainer", exp)
    before, checkpoint = read(exp), take(host_contrun, run)
    assert next_attempt(host_contrun, run, exp, "rm -r exp/*; mkdir exp/checkpoint-3; exit 1") == checkpoint
    assert read(exp) == before
    assert not (exp / "checkpoint-3").exists()


def test_tensorflows_pointer_is_mended_and_the_old_one_kept(host_contrun):
    run, exp = start(host_contrun, {"every": "1h"})
    place("tf14", exp)
    pointer = read(exp)["checkpoint"]
    assert next_attempt(host_contrun, run, exp, "truncate -s 50 exp/*-20.data*; exit 1") == "live"
    assert read(exp)["checkpoint"].startswith(b'model_checkpoint_path: "model.ckpt-10"')
    assert set_aside(exp)["checkpoint"] == pointer
    assert "from model.ckpt-10." in host_contrun.logs(run)


def test_a_pointer_to_a_torn_first_save_goes_aside_with_it(host_contrun):
    run, exp = start(host_contrun, {"every": "1h"})
    place("tf14", exp)
    assert next_attempt(host_contrun, run, exp, "rm exp/*-10.*; : > exp/model.ckpt-20.meta; exit 1") is None
    assert read(exp) == {}
    assert len(set_aside(exp)) == 4


def test_an_unloadable_save_steps_back_past_a_rotten_checkpoint(host_contrun):
    contrun = host_contrun
    run, exp = start(contrun)
    for content in ("good", "rots", "unloadable"):
        write(exp, {"state": content})
        take(contrun, run)
    stored = contrun.home / "runs" / run / "checkpoints/c2/files/job/exp/state"
    stored.chmod(0o600)
    stored.write_text("ROTS")
    assert next_attempt(contrun, run, exp, "echo step 1; echo step 2; exit 1") == "live"
    assert next_attempt(contrun, run, exp, UNLOADABLE, 2) == "c1"
    assert read(exp) == {"state": b"good"}
    assert set_aside(exp) == {"state": b"unloadable"}
    assert [bool(one["bad"]) for one in listed(contrun, run).values()] == [False, True, True]


def test_a_resume_goes_on_from_the_newest_save_if_the_older_ones_did_no_better(host_contrun):
    contrun = host_contrun
    run, exp = start(contrun, {"keep": 2})
    for content in ("old", "newest"):
        write(exp, {"state": content})
        take(contrun, run)
    next_attempt(contrun, run, exp, "echo step 1; echo step 2; exit 1")
    assert next_attempt(contrun, run, exp, UNLOADABLE, 2) == "c1"
    end(exp, 3, UNLOADABLE)
    contrun.wait(run, code=1)
    assert "starts from checkpoint c2" in " ".join(contrun("why", run).stdout.split())
    contrun("resume", run)
    contrun.wait_for_log(run, "attempt 4")
    assert read(exp) == {"state": b"newest"}
    assert not any(one["bad"] for one in listed(contrun, run).values())


def test_a_restore_does_not_take_back_a_fix(host_contrun):
    contrun = host_contrun
    contrun.write("settings", "slow")
    run, exp = start(contrun, {"paths": ["."]}, code=".")
    write(exp, {"model.pt": TORCH})
    take(contrun, run)
    contrun.write("settings", "fast")
    contrun("stop", run)
    contrun.write("exp/model.pt", "a trial of the fix")
    assert "--code left out exp/model.pt" in contrun("resume", run, "--code", "--from", "latest").stderr
    assert (exp.parent / "settings").read_text() == "fast"
    assert read(exp) == {"model.pt": TORCH}


def test_a_volume_that_has_gone_is_waited_for_and_then_ends_the_run(host_contrun):
    contrun, volume = host_contrun, host_contrun.root / "out"
    volume.mkdir()
    keys = {"volumes": [f"{volume}:/job/out"], "watchdog": {"patience": "1s", "enabled": False}}
    run, exp = start(contrun, {"paths": ["out"]}, **keys)
    write(volume, {"model.pt": TORCH})
    take(contrun, run)
    end(exp, 1, f"mv {volume} {volume}.gone; exit 1")
    record = contrun.wait(run, code=1)
    assert str(volume) in record["reason"] and len(record["attempts"]) == 1
    assert "--set 'volumes=" in contrun("resume", run, code=1).stderr


def test_inputs_are_never_moved_and_links_never_followed(host_contrun, tmp_path):
    contrun = host_contrun
    contrun.write("exp/broken-example.npz", b"PK\3\4")
    write(tmp_path, {"state": "someone else's"})
    run, exp = start(contrun, code=".")
    write(exp, {"sub/state": "1", "model.pt": TORCH})
    take(contrun, run)
    next_attempt(contrun, run, exp, f"rm -r exp/sub; ln -s {tmp_path} exp/sub; : > exp/model.pt; exit 1")
    assert read(exp) == {"sub/state": b"1", "model.pt": TORCH, "broken-example.npz": b"PK\3\4"}
    assert read(tmp_path) == {"state": b"someone else's"}


def test_resume_from_a_checkpoint_in_a_volume(contrun, tmp_path):
    volume = contrun.root / "out"
    volume.mkdir()
    run, _ = start(contrun, {"paths": ["/out"]}, volumes=[f"{volume}:/out"])
    write(volume, {"epoch1.ckpt": "1"})
    first = take(contrun, run)
    write(volume, {"epoch2.ckpt": "2"})
    contrun("stop", run)
    contrun.wait(run, code=None)
    contrun("resume", run, "--from", first)
    contrun.wait_for_log(run, "attempt 2 from epoch1.ckpt.")
    assert [path.name for path in volume.rglob("*.ckpt")] == ["epoch1.ckpt"]
    contrun("stop", run)
    contrun.wait(run, code=None)
    contrun("rm", run, "-y")
    assert sorted(read(volume).values()) == [b"1", b"2"]


@pytest.mark.slow
def test_after_nan_the_run_steps_back_to_a_checkpoint_that_rotation_spared(host_contrun):
    contrun = host_contrun
    command = """mkdir -p exp; echo "attempt $CONTRUN_ATTEMPT has $(cat exp/state)."
    [ $CONTRUN_ATTEMPT = 1 ] || exit 0
    printf finite > exp/state; step=0
    until [ -e poison ]; do step=$((step + 1)); echo "step $step loss 0.5"; sleep 0.1; done
    echo poisoned; until [ -e tell ]; do sleep 0.1; done
    while :; do step=$((step + 1)); echo "step $step loss nan"; sleep 0.05; done"""
    run, exp = start(contrun, {"keep": 1}, command=command, watchdog={"patience": "2s", "silence": "10m"})
    take(contrun, run)
    (exp.parent / "poison").touch()
    contrun.wait_for_log(run, "poisoned")
    for number in range(2):
        write(exp, {"state": f"poisoned {number}"})
        take(contrun, run)
    (exp.parent / "tell").touch()
    record = contrun.wait(run)
    assert [one["cause"] for one in record["attempts"]] == ["nan", "completed"]
    assert "attempt 2 has finite." in contrun.logs(run)


def test_a_job_that_starts_from_zero_is_flagged_and_its_checkpoints_kept(host_contrun):
    contrun = host_contrun
    run, exp = start(
        contrun, {"keep": 1}, command=f"echo step 1; echo step $((500 / CONTRUN_ATTEMPT ** 7)); {OBEDIENT}"
    )
    eventually(lambda: Home(contrun.home).run(run).live().get("step") == 500)
    write(exp, {"state": "500"})
    precious = take(contrun, run)
    next_attempt(contrun, run, exp)
    warned(contrun, run, "started from zero")
    for step in "123":
        write(exp, {"state": step})
        newest = take(contrun, run)
    assert list(listed(contrun, run)) == [precious, newest]


def test_a_full_disk_neither_kills_through_the_log_nor_costs_a_checkpoint(small_disk, make_contrun, engine):
    contrun = make_contrun(engine, home=small_disk.path / "state")
    command = """mkdir -p exp; echo "attempt $CONTRUN_ATTEMPT"; [ $CONTRUN_ATTEMPT = 1 ] || exit 0
    until [ -e /signs/full ]; do sleep 0.1; done
    seq 300000; touch /signs/survived
    python3 -c 'open("exp/model.pt", "wb").write(b"PK\\3\\4" + bytes(4 << 20))'"""
    signs = contrun.root / "signs"
    signs.mkdir()
    run, exp = start(contrun, command=command, volumes=[f"{signs}:/signs"])
    write(exp, {"model.pt": TORCH})
    checkpoint = take(contrun, run)
    small_disk.fill()
    (signs / "full").touch()
    record = contrun.wait_for(run, lambda record: record["state"] == "retrying", "a wait for room")
    assert (signs / "survived").exists()
    assert [one["cause"] for one in record["attempts"]] == ["disk_full"]
    contrun("checkpoints", run, "--verify")
    small_disk.free()
    assert contrun.wait(run)["attempts"][1]["resumed_from"] == checkpoint
    assert read(exp) == {"model.pt": TORCH}
