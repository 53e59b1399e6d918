"""What survives, and whether a run goes on, doesn't hang on what its files are called."""

import pickle
import time

import pytest

from contrun.checkpoint.capture import backup
from tests.checkpoint.saves import TORCH

TORN = TORCH[:700]


def moved(job):
    return [(m.path, m.reason, m.grounds) for m in job.why.moved]


def said(job):
    return [a.decision and a.decision.reason for a in job.state.attempts]


def test_whole_saves_of_old_transformers_stay(scripted):
    job = scripted()
    names = ("pytorch_model.bin", "training_args.bin", "optimizer.pt", "scheduler.pt")
    taken = [job.save({f"checkpoint-{s}/{n}": TORCH for n in names}) for s in (500, 1000, 1500)]
    before = job.files
    job.end(steps=(1, 1600), code=137, located=False)
    assert (len(job.files), None in taken) == (len(before), False), (taken, moved(job)[:2])


@pytest.mark.parametrize("where", ["volume", "live"])
def test_a_neighbours_save_in_progress_stays(scripted, where):
    job = scripted(where)
    job.save({"a/last.pt": TORCH})
    job.write({"b/step_100/__0_0.distcp": TORCH, "b/step_100/__1_0.distcp": TORCH})
    with open(job.exp / "b/step_100/__1_0.distcp", "ab"):  # rank 1 still writes; .metadata comes last
        job.end(steps=(1, 5))
    assert not moved(job)


@pytest.mark.parametrize("where", ["own", "volume"])
@pytest.mark.parametrize(
    "name,data",
    [
        ("faiss_ckpt_10.index", b"IxF2" + bytes(range(200))),
        ("model.safetensors", TORCH),
        ("params.npz", pickle.dumps({"w": [1.0] * 50})),
    ],
    ids=["faiss", "torch-as-safetensors", "pickle-as-npz"],
)
def test_a_whole_file_of_another_format_stays(scripted, where, name, data):
    job = scripted(where)
    job.save({name: data})
    job.end(steps=(1, 5))
    assert job.files == {name: data}, moved(job)


def test_a_torn_fold_takes_no_finished_fold(scripted):
    job = scripted()
    job.write({"model_fold0.pt": TORCH, "model_fold1.pt": TORCH, "teacher_model.pt": TORCH})
    job.write({"model_fold2.pt": TORN})
    job.end(steps=(1, 5), code=137)
    assert len(job.files) == 3, moved(job)


@pytest.mark.parametrize("folder", ["resnet_epochs100", "multirun/0", "plain"])
def test_a_torn_by_product_takes_no_folder(scripted, folder):
    job = scripted()
    sound = {f"{folder}/{n}": TORCH for n in ("model.pt", "config.yaml", "train.log", "plot.png")}
    job.write(sound | {f"{folder}/features.npy": b""})
    job.end(steps=(1, 5))
    assert job.files == sound, moved(job)


@pytest.mark.parametrize("name", ["embeddings.pkl", "embeddings.pt"])
def test_a_torn_overwritten_by_product_costs_no_epoch(scripted, name):
    job = scripted()
    job.save({"epoch_1.pt": TORCH, "best.pt": "0.6", name: pickle.dumps([1])})
    job.write({"epoch_2.pt": TORCH, "epoch_3.pt": TORCH, "best.pt": "0.95"})
    job.write({name: b""})  # with open(..., "wb") as f: pickle.dump(evaluate(), f) raised
    job.end(steps=(1, 3))
    assert "epoch_3.pt" in job.files and job.files["best.pt"] == b"0.95", moved(job)


def test_a_torn_by_product_on_a_volume_does_not_end_the_run(scripted):
    job = scripted("volume")
    job.save({"last.pt": "1", "embeddings.pkl": pickle.dumps([1])})
    job.write({"last.pt": "2", "embeddings.pkl": b""})
    assert job.end(steps=(1, 3)) != "failed", job.state.reason


def test_a_late_read_error_of_a_quiet_job_is_no_start_up_failure(scripted):
    job = scripted()
    job.save({"best.pt": "4"})
    job.save({"best.pt": "8"})
    job.end(code=137, located=False)
    assert job.save({"best.pt": "43"})
    job.end("bad_checkpoint", failure="B")
    assert job.files["best.pt"] == b"43", (job.files, said(job))


def test_one_read_error_after_saves_does_not_end_the_run(scripted):
    job = scripted()
    for step in ("20", "30"):
        job.save({"last.pt": step})
    assert job.end("bad_checkpoint", failure="B") != "failed", said(job)


@pytest.mark.parametrize(
    "name", ["samples.npy", "results.pkl", "predictions.jsonl", "progress.yaml", "images/{}.png", "chain.npy"]
)
def test_new_saves_are_progress_whatever_their_name(scripted, name):
    job = scripted()
    for n in range(1, 7):
        job.save({name.format(n): "row\n" * n})
        assert job.end(code=137, located=False) != "failed", said(job)


def test_a_later_stages_saves_are_progress(scripted):
    job = scripted()
    time.sleep(0.5)  # training is the longer stage
    job.save({"model.pt": TORCH})
    job.end(steps=(1, 100), code=137, located=False)
    for n in range(2):
        job.save({f"features/part_{n}.npy": "x"})
        assert job.end(failure="B") != "failed", said(job)


def test_a_failure_at_a_known_other_step_is_not_the_same_point(scripted):
    job = scripted()
    job.save({"last.pt": "400"})
    job.end(steps=(1, 900))
    assert job.end(steps=(400, 400)) != "failed", said(job)


def test_a_second_nan_far_beyond_the_first(scripted):
    job = scripted()
    for first, last in ((1, 1000), (900, 90000)):
        job.save({"last.pt": str(last)})
        job.show_a_finite_loss()
        assert job.end("nan", (first, last)) != "failed", said(job)


def held(job, data):
    return any(p.is_file() and p.read_bytes() == data for p in job.run.path.rglob("best.pt"))


@pytest.mark.parametrize("checkpoint", [True, False])
def test_the_best_model_outlives_retries_that_resume_and_overwrite_it(scripted, checkpoint):
    job = scripted(checkpoint=checkpoint)
    save = job.save if checkpoint else job.write
    save({"last.pt": "1", "best.pt": "0.3"})
    job.end(steps=(1, 10), code=137)
    save({"last.pt": "2", "best.pt": "0.95"})
    job.end(steps=(11, 20), code=137)
    for n in range(3, 7):  # it resumes from last.pt, but its best score starts at zero again
        save({"last.pt": str(n), "best.pt": f"0.6{n}"})
        job.end(steps=(10 * n - 9, 10 * n), code=137)
    assert held(job, b"0.95")


@pytest.mark.parametrize("checkpoint", [True, False])
def test_the_copy_from_before_a_quiet_jobs_restart_from_zero_stays(scripted, checkpoint):
    job = scripted(checkpoint=checkpoint)
    save = job.save if checkpoint else job.write
    save({"args.txt": "lr=1"})
    job.end(code=137, located=False)
    save({"best.pt": "0.95"})
    job.end(code=137, located=False)
    for n in range(4):
        save({"best.pt": f"0.6{n}"})
        job.end(code=137, located=False)
    assert held(job, b"0.95")


def test_what_every_start_writes_alike_is_no_progress(scripted):
    job = scripted()
    job.save({"model.pt": TORCH})
    for number in range(3):
        job.write({f"start-{number}/vocabulary.json": "[]", f"start-{number}/config.yaml": f"at: {number}"})
        ended = job.end(failure="B")
        if job.state.finished:
            break
    assert ended == "failed" and "same failure" in job.state.last.decision.reason


def test_a_folder_with_a_number_for_a_name_is_not_one_save(scripted):
    job = scripted()
    job.write({"7/7_00030.pth": TORCH, "7/7_00045.pth": TORCH, "7/7_00060.pth": TORN})
    job.end(steps=(1, 60))
    assert set(job.files) == {"7/7_00030.pth", "7/7_00045.pth"}


def test_backups_past_retention_go_once_they_cost_too_much(scripted, monkeypatch):
    monkeypatch.setattr(backup, "_MOST_EXPIRED", 0)
    job = scripted(keep=1)
    for step in range(1, 5):
        job.write({"last.pt": str(step)})
        job.end(steps=(10 * step - 9, 10 * step))
    assert backup.numbers(job.run) == [1, 4]
