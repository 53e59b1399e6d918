"""What the next attempt finds, after each kind of damage to a real run's files."""

from contrun.store.home import Home
from tests.checkpoint.saves import TORCH, read, write
from tests.checkpoint.steering import OBEDIENT, end, listed, set_aside, start, take, warned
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


def test_resume_from_a_checkpoint_in_a_volume(contrun):
    volume = contrun.root / "out"
    volume.mkdir()
    run, _ = start(contrun, {"paths": ["/out"]}, volumes=[f"{volume}:/out"])
    write(volume, {"epoch1.ckpt": "1"})
    first = take(contrun, run)
    write(volume, {"epoch2.ckpt": "2"})
    contrun("stop", run)
    contrun.wait(run, code=None)
    write(volume, {"written-since.md": "3"})
    assert "--from" in contrun("resume", run, "--dry-run", code=2).stderr
    assert first in contrun("resume", run, "--from", "c99", code=1).stderr
    assert contrun.inspect(run)["state"] == "stopped"
    will_move = contrun("resume", run, "--from", first, "--dry-run").stdout
    assert "/out/epoch2.ckpt (is newer" in will_move and (volume / "epoch2.ckpt").exists()
    assert will_move in contrun("resume", run, "--from", first).stderr
    contrun.wait_for_log(run, "attempt 2 from epoch1.ckpt.")
    assert contrun.inspect(run)["attempts"][1]["resumed_from"] == first
    assert [path.name for path in volume.rglob("*.ckpt")] == ["epoch1.ckpt"]
    contrun("stop", run)
    contrun.wait(run, code=None)
    contrun("rm", run, "-y")
    assert sorted(read(volume).values()) == [b"1", b"2", b"3"]


def test_after_nan_the_run_rolls_back_to_a_checkpoint_that_rotation_spared(host_contrun):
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
