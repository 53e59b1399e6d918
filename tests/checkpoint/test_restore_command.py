"""`restore` and `checkpoints`, on stored runs."""

import os

from tests.checkpoint.saves import TORCH, place, read
from tests.rig.commands import command


def test_restore_to_a_folder(scripted, tmp_path, monkeypatch):
    job = scripted()
    place("tf14", job.exp)
    job.write({"checkpoint": f'model_checkpoint_path: "{job.exp}/model.ckpt-10"\n', "other.pt": TORCH})
    job.end("completed")
    run = job.run
    monkeypatch.chdir(tmp_path)

    def restore(checkpoint, folder, code):
        return command(run, "restore", run.id, checkpoint, "--to", folder, code=code).stderr

    restore("1", "new/place", 0)
    assert os.listdir("new/place") == ["exp"]
    assert read(tmp_path / "new/place")["exp/checkpoint"].startswith(
        b'model_checkpoint_path: "model.ckpt-10"'
    )
    assert "replaces nothing" in restore("c1", "new/place", 1)
    assert "not a folder" in restore("c1", "new/place/exp/other.pt", 1)
    assert "choose one of c1" in restore("c9", "x", 1)

    command(run, "checkpoints", run.id, "--verify")
    stored = run.path / "checkpoints/c1/files/job/exp/other.pt"
    stored.chmod(0o600)
    stored.write_bytes(TORCH[::-1])
    assert "exp/other.pt" in command(run, "checkpoints", run.id, "--verify", code=1).stderr
    assert "fails its hash" in restore("c1", "rotten", 1)
    assert read(tmp_path / "rotten") == {}


def test_a_run_without_checkpoints_says_so(scripted):
    run = scripted(checkpoint=False).run
    assert "paths" in command(run, "checkpoint", run.id, code=1).stderr
    assert "no `checkpoint` key" in command(run, "checkpoints").stderr
    assert command(run, "checkpoints", "--json").stdout.strip() == "[]"
