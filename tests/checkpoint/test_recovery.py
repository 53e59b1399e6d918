"""What the next attempt finds, after each kind of ending. The supervisor's own code does the work."""

import os
import subprocess
import threading
import time

import pytest

from contrun.api.resume import moves_for
from contrun.checkpoint.recovery import authorship
from tests.checkpoint.saves import TORCH, place, read, write
from tests.checkpoint.scripted import PLACES, UNLOADABLE, tick
from tests.rig.commands import command, why

TORN = TORCH[:700]
everywhere = pytest.mark.parametrize("where", PLACES)
in_shared_folders = pytest.mark.parametrize("where", PLACES[1:])


def moved(job):
    return {(one.path.rpartition("exp/")[2], one.grounds) for one in job.why.moved}


# Sound files stay.


@everywhere
def test_a_save_whose_companion_was_never_written_stays(scripted, where):
    job = scripted(where)
    job.save(
        {
            f"{kind}_{n}{suffix}": TORCH
            for n in (1, 2)
            for kind, suffix in (("epoch", ".pt"), ("z_epoch", ".pkl"))
        }
    )
    job.write({"epoch_3.pt": TORCH})
    assert job.end(steps=(1, 3)) == "live"
    assert "epoch_3.pt" in job.files and not job.why.moved


def test_a_torn_by_product_takes_no_sound_save_with_it(scripted):
    job = scripted()
    job.write({"epoch_3.pt": TORCH, "vectors_epoch_3.pt": TORN})
    job.end(steps=(1, 3))
    assert job.files == {"epoch_3.pt": TORCH}


@everywhere
def test_a_crash_in_a_later_stage_does_not_undo_the_finished_one(scripted, where):
    job = scripted(where)
    job.save({"1.mdl": "1", "2.mdl": "2"})
    for name in job.files:
        (job.exp / name).unlink()
    finished = {"final.mdl.gz": b"2", "done": b"", "hypotheses.txt": b"hello"}
    job.write(finished | {"scores.npz": b"PK\3\4"})
    job.end(steps=(1, 2))
    assert job.files == finished


def test_half_of_a_pair_is_only_a_guess_so_it_warns(scripted):
    job = scripted()
    whole = job.save({"model.dat": "10", "optimizer.dat": "10"})
    job.write({"model.dat": "20"})
    assert job.end(steps=(1, 20), code=137) == "live"
    assert job.files == {"model.dat": b"20", "optimizer.dat": b"10"}
    assert f"--from {whole}" in job.state.warnings["checkpoint-pair"]
    job.end("stopped")
    assert [one.id for one in job.state.checkpoints] == [whole]
    job.resume(whole)
    assert job.files == {"model.dat": b"10", "optimizer.dat": b"10"}
    assert "checkpoint-pair" not in job.state.warnings


@pytest.mark.parametrize("outcome", ["error", "bad_checkpoint"])
def test_an_error_that_names_another_file_costs_no_save(scripted, outcome):
    job = scripted()
    write(job.top, {"data.json": '["a", '})
    for step in ("8", "43"):
        job.save({"best.pt": step})
    job.end("oom", (1, 44))
    assert [job.end(outcome, failure="B", paths=["data.json"]) for _ in range(2)] == ["live", "failed"]
    assert job.files == {"best.pt": b"43"} and not job.why.moved


def test_inputs_are_never_moved_and_links_never_followed(scripted, tmp_path):
    write(tmp_path / "other", {"state": "someone else's"})
    job = scripted(before={"broken-example.npz": b"PK\3\4"})
    job.save({"sub/state": "1", "model.pt": TORCH})
    subprocess.run(
        f"rm -r sub; ln -s {tmp_path}/other sub; : > model.pt", shell=True, cwd=job.exp, check=True
    )
    job.end(steps=(1, 2))
    assert job.files == {"sub/state": b"1", "model.pt": TORCH, "broken-example.npz": b"PK\3\4"}
    assert read(tmp_path / "other") == {"state": b"someone else's"}


# Damage in the run's own folder.


def test_a_torn_file_that_was_overwritten_brings_back_its_whole_save(scripted):
    job = scripted()
    checkpoint = job.save({"model.pt": TORCH, "step": "10", "train.log": "10\n", "vocabulary": "old"})
    job.write({"model.pt": TORN, "step": "20", "train.log": "10\n20\n", "best.pt": TORCH})
    assert job.end(steps=(1, 20)) == checkpoint
    assert job.files == {"model.pt": TORCH, "step": b"10", "train.log": b"10\n20\n", "vocabulary": b"old"}
    assert job.aside == {"model.pt": TORN, "step": b"20", "best.pt": TORCH}
    assert moved(job) == {("model.pt", "format check"), ("step", "damage"), ("best.pt", "damage")}


def test_why_names_the_files_that_were_moved(scripted):
    job = scripted()
    job.save({"model.pt": TORCH, "step": "10"})
    job.write({"model.pt": TORN, "step": "20"})
    job.end(steps=(1, 20))
    assert "exp/model.pt" in why(job.run)
    table = command(job.run, "why", "--moved").stdout.splitlines()[1:]
    assert [line.split()[1] for line in table] == ["exp/model.pt", "exp/step"]


def test_a_torn_part_of_a_numbered_save_takes_the_rest_along(scripted):
    job = scripted()
    job.write({"model_1.pt": TORCH, "optim_1.pt": TORCH, "model_2.pt": TORCH, "optim_2.pt": TORN})
    assert job.end(steps=(1, 2)) == "live"
    assert set(job.files) == {"model_1.pt", "optim_1.pt"}


@everywhere
def test_a_job_that_removed_its_only_save_before_tearing_the_next_gets_it_back(scripted, where):
    job = scripted(where)
    checkpoint = job.save({"model_40.pt": TORCH})
    (job.exp / "model_40.pt").unlink()
    job.write({"best.pt": TORCH, "model_50.pt": TORN})
    assert job.end(steps=(1, 50)) == checkpoint
    assert set(job.files) == {"model_40.pt", *(["best.pt"] if where != "own" else [])}


def test_a_job_that_removed_its_only_save_and_wrote_nothing_gets_it_back(scripted):
    job = scripted()
    place("trainer", job.exp)
    before, checkpoint = job.files, job.save({})
    subprocess.run("rm -r *; mkdir checkpoint-3", shell=True, cwd=job.exp, check=True)
    assert job.end(steps=(1, 3)) == checkpoint
    assert job.files == before and not (job.exp / "checkpoint-3").exists()


def test_tensorflows_pointer_is_mended_and_the_old_one_kept(scripted):
    job = scripted()
    place("tf14", job.exp)
    pointer = job.files["checkpoint"]
    os.truncate(job.exp / "model.ckpt-20.data-00000-of-00001", 50)
    assert job.end(steps=(1, 20)) == "live"
    assert job.files["checkpoint"].startswith(b'model_checkpoint_path: "model.ckpt-10"')
    assert job.aside["checkpoint"] == pointer
    assert job.state.last.launch["env"]["CONTRUN_RESUME_FROM"].endswith("/model.ckpt-10")


def test_a_pointer_to_a_torn_first_save_goes_aside_with_it(scripted):
    job = scripted()
    place("tf14", job.exp)
    subprocess.run("rm *-10.*; : > model.ckpt-20.meta", shell=True, cwd=job.exp, check=True)
    assert job.end(steps=(1, 20)) is None
    assert job.files == {} and len(job.aside) == 4


@pytest.mark.parametrize("absolute", [False, True])
def test_a_link_to_a_torn_save_leads_to_the_one_before(scripted, absolute):
    job = scripted()
    job.write({"model_9.pt": TORCH, "model_10.pt": TORN})
    (job.exp / "latest.pt").symlink_to(job.exp / "model_10.pt" if absolute else "model_10.pt")
    (job.exp / "best.pt").symlink_to("model_10.pt")
    job.end(steps=(1, 10))
    assert (job.exp / "latest.pt").resolve() == job.exp / "model_9.pt"
    assert not (job.exp / "best.pt").exists()


def test_a_torn_file_of_predictions_costs_no_save(scripted):
    job = scripted()
    job.save({"model_20.pt": TORCH, "val_predictions.pkl": TORCH})
    job.write({"model_80.pt": TORCH, "val_predictions.pkl": b""})
    job.end(steps=(1, 80))
    assert job.state.last.launch["env"]["CONTRUN_RESUME_FROM"].endswith("/model_80.pt")
    assert job.aside == {"val_predictions.pkl": b""}
    assert job.files["val_predictions.pkl"] == TORCH


@pytest.mark.parametrize(("name", "kept"), [("model-5.pt.tmp", 0), ("tmp_model.pt", 1)])
def test_a_first_save_that_was_never_renamed_is_no_checkpoint(scripted, name, kept):
    job = scripted()
    job.write({name: TORCH})
    job.end("stopped")
    assert len(job.state.checkpoints) == kept and job.files == {name: TORCH}


# A rollback is an experiment.


@pytest.mark.slow
def test_a_save_that_lacks_a_part_goes_aside_once_the_job_fails_on_it(scripted):
    job = scripted()
    job.write(
        {f"{kind}_{n}.pt": TORCH for kind in ("model", "optim") for n in (1, 2)} | {"model_3.pt": TORCH}
    )
    assert job.end(steps=(1, 3), code=137) == "live"
    assert [job.end(failure="B", paths=["exp/optim_3.pt"]) for _ in range(2)] == ["live", "c1"]
    assert job.aside == {"model_3.pt": TORCH}


def test_an_unloadable_save_rolls_back_past_a_rotten_checkpoint(scripted):
    job = scripted()
    for content in ("good", "rots", "unloadable"):
        job.save({"state": content})
    stored = job.run.path / "checkpoints/c2/files/job/exp/state"
    stored.chmod(0o600)
    stored.write_text("ROTS")
    assert job.end(steps=(1, 2)) == "live"
    assert job.end(UNLOADABLE) == "c1"
    assert (job.files, job.aside) == ({"state": b"good"}, {"state": b"unloadable"})
    assert [bool(one.detail.get("bad")) for one in job.state.checkpoints] == [False, True, True]


@pytest.mark.parametrize("last_word", ["fails again", "stopped", "another mistake"])
@pytest.mark.slow
def test_a_rollback_that_does_not_help_is_undone(scripted, last_word):
    job = scripted()
    job.save({"last.pt": "8", "rotated.pt": "8"})
    (job.exp / "rotated.pt").unlink()
    job.save({"last.pt": "24"})
    job.save({"last.pt": "43", "deep/best.pt": "43"})
    newest, inode = job.files, (job.exp / "last.pt").stat().st_ino
    job.end(steps=(1, 44))
    assert job.end(UNLOADABLE) == "c2" and job.files == {"last.pt": b"24"}
    assert job.end(UNLOADABLE) == "c1" and job.files == {"last.pt": b"8", "rotated.pt": b"8"}
    if last_word == "stopped":
        job.end("stopped")
    else:
        assert job.end(UNLOADABLE if last_word == "fails again" else "error", retry="no") == "failed"
        assert "its newest files are in place again" in why(job.run)
    assert job.files == newest and (job.exp / "last.pt").stat().st_ino == inode
    assert not any(one.detail.get("bad") for one in job.state.checkpoints)
    assert all(one.put_back for one in job.why.moved if one.grounds == "start-up")
    job.resume()
    assert job.files == newest


def test_a_rollback_that_only_leads_to_the_same_failure_is_undone(scripted):
    job = scripted()
    job.save({"last.pt": "8"})
    job.save({"last.pt": "43"})
    job.end("oom", (1, 44))
    assert job.end(UNLOADABLE) == "c1"
    job.save({"last.pt": "16"})
    job.end("bad_checkpoint", (9, 20), failure="unloadable")
    assert job.files == {"last.pt": b"43"} and b"16" in job.aside.values()


def test_a_rollback_that_helped_stands(scripted):
    job = scripted()
    for step in ("8", "43"):
        job.save({"last.pt": step})
    job.end("oom", (1, 44))
    job.end(UNLOADABLE)
    job.write({"last.pt": "16"})
    assert job.end(steps=(9, 20), failure="C", retry="no") == "failed"
    assert (job.files, job.aside) == ({"last.pt": b"16"}, {"last.pt": b"43"})


def test_nan_again_no_further_on_brings_back_the_first_files_and_names_the_way_on(scripted):
    job = scripted()
    sound = job.save({"last.pt": "10"})
    job.show_a_finite_loss()
    job.write({"last.pt": "nan", "best.pt": "15"})
    assert job.end("nan", (1, 30)) == sound and job.files == {"last.pt": b"10"}
    job.write({"last.pt": "nan again"})
    assert job.end("nan", (11, 25)) == "failed"
    assert job.files == {"last.pt": b"nan", "best.pt": b"15"}
    assert any(f"starts from checkpoint {sound}" in line for line in job.why.advice)
    job.resume()
    assert job.files == {"last.pt": b"10"}


# Volumes and live folders.


@in_shared_folders
def test_only_the_torn_file_is_replaced_in_a_shared_folder(scripted, where):
    job = scripted(where)
    job.save({"a/last.pt": TORCH, "b/last.pt": "1"})
    others = {"b/last.pt": b"2", "b/final.pt": b"2", "a/best.pt": TORCH, "paper.tex": b"v2"}
    job.write(others | {"a/last.pt": TORN})
    (job.exp / "c").mkdir()
    job.end(steps=(1, 20))
    assert job.files == others | {"a/last.pt": TORCH} and (job.exp / "c").exists()
    assert moved(job) == {("a/last.pt", "format check")}


@in_shared_folders
def test_a_torn_half_of_a_save_in_a_shared_folder_is_left_to_the_user(scripted, where):
    job = scripted(where)
    job.save({"model.pt": TORCH, "step": "10"})
    job.write({"model.pt": TORN, "step": "20"})
    assert job.end(steps=(1, 20)) == "failed"
    assert job.files == {"model.pt": TORN, "step": b"20"}
    assert job.why.advice[0].endswith(f"contrun resume {job.run.id} --from c1")
    job.resume("c1")
    assert job.files == {"model.pt": TORCH, "step": b"10"}


@in_shared_folders
@pytest.mark.parametrize("cause", ["nan", "bad_checkpoint"])
@pytest.mark.slow
def test_any_other_rollback_in_a_shared_folder_is_left_to_the_user(scripted, where, cause):
    job = scripted(where)
    job.save({"last.pt": "1"})
    job.show_a_finite_loss()
    job.write({"last.pt": "2", "paper.tex": "v2"})
    if cause == "bad_checkpoint":
        job.end(steps=(1, 2))
    assert job.end(cause, failure="B") == "failed"
    assert job.files == {"last.pt": b"2", "paper.tex": b"v2"} and not job.why.moved
    assert any(line.endswith(f"contrun resume {job.run.id} --from c1") for line in job.why.advice)


@everywhere
def test_a_torn_file_that_someone_has_open_stays(scripted, where, cleanup):
    job = scripted(where)
    job.write({"b/model.pt": TORN})
    with (job.exp / "b/model.pt").open("ab") as file:
        holder = cleanup.enter_context(subprocess.Popen(["sleep", "600"], stdout=file))
        cleanup.callback(holder.kill)
    job.end(steps=(1, 2))
    assert job.files == {"b/model.pt": TORN}


def test_a_file_that_grows_between_opens_is_at_work(scripted, monkeypatch):
    job = scripted("live")
    job.write({"b/model.pt": TORN})

    def sleep(_):
        if threading.current_thread() is not threading.main_thread():
            job.write({"b/model.pt": TORCH[:800]})

    monkeypatch.setattr(authorship, "time", type("Clock", (), {"sleep": sleep, "time": time.time}))
    job.end(steps=(1, 2))
    assert job.files == {"b/model.pt": TORCH[:800]}


@in_shared_folders
@pytest.mark.slow
def test_resume_from_lists_its_moves_and_leaves_what_others_wrote(scripted, where):
    job = scripted(where)
    job.save({"a/last.pt": "1"})
    beside = scripted(where, "beside", checkpoint=False)
    beside.write({"b/last.pt": "1", "b/rotated.pt": "1"})
    checkpoint = job.save({"a/last.pt": "2"})
    (job.exp / "b/rotated.pt").unlink()
    theirs = {"b/last.pt": b"2", "b/scores.json": b"{}"}
    beside.write(theirs)
    job.write({"a/last.pt": "3", "a/sample.png": "3", "config.yaml": "edited"})
    beside.end("completed")
    job.end("stopped")
    later = {"a/notes.md": b"later", "c/model.bin": b"later"}
    job.write(later)
    tick()
    will_move, left_alone = (
        [one.split()[0] for one in text.splitlines()[1:]] for text in moves_for(job.run, checkpoint)
    )
    assert [one.rpartition("exp/")[2] for one in will_move] == ["a/last.pt", "a/sample.png"]
    assert {one.rpartition("exp/")[2] for one in left_alone} >= {*theirs, *later}
    job.resume(checkpoint)
    assert job.files == theirs | later | {"a/last.pt": b"2", "config.yaml": b"edited"}


# Giving up.


@pytest.mark.parametrize("checkpoint", [True, False])
@pytest.mark.parametrize("located", [True, False])
@pytest.mark.slow
def test_a_silent_job_that_keeps_saving_is_never_called_stuck(scripted, checkpoint, located):
    job = scripted(checkpoint=checkpoint, max=2)
    for step in range(4):
        job.write({"blob": str(step)})
        job.end(code=1 if located else 137, located=located)
        assert job.state.attempts[step].decision.reason == "the attempt had made new saves"
    for attempt in range(2 if located else 3):  # after a bare kill, settings that are new may be progress
        job.write({"run.log": f"line {attempt}", "config.yaml": "again"})
        job.end(code=1 if located else 137, located=located)
    assert job.state.finished
