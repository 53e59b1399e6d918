import os
import shutil
from functools import partial
from unittest import mock

import pytest

from contrun.api import remove
from contrun.checkpoint.storage import garbage
from tests.checkpoint.saves import write
from tests.checkpoint.steering import listed
from tests.rig.commands import command
from tests.rig.images import BUSYBOX


@pytest.mark.slow
def test_gc_asks_and_frees_only_what_no_run_needs(scripted):
    done, active = scripted(name="done"), scripted(name="active")
    gc = partial(command, done.run, "gc")
    assert "nothing to free" in gc().stderr
    for job in (done, active):
        for value in "12":
            job.save({"state": value * 2048})
    done.end("completed")
    done.close()
    folder = done.run.path / "checkpoints"
    write(folder, {".draft-1/files/a": "left by a kill"})

    shown = gc("--keep", "1", input="n\n", code=1).stdout
    assert f"checkpoints c1 of done ({done.run.id})" in shown and active.run.id not in shown
    gc("--keep", "1", "--dry-run")
    assert sorted(os.listdir(folder)) == [".draft-1", "c1", "c2"]
    gc("-y")
    assert sorted(os.listdir(folder)) == ["c1", "c2"]
    gc("--keep", "1", input="y\n")
    assert [[one.id for one in job.run.state().checkpoints] for job in (done, active)] == [
        ["c2"],
        ["c1", "c2"],
    ]
    assert os.listdir(folder) == ["c2"] and done.files == {"state": b"2" * 2048}


def test_gc_removes_images_once_their_run_is_gone(contrun):
    api = contrun.engine.client.api
    run = contrun.up(
        command="echo 1 > /tmp/a", setup="echo made > /made", image=BUSYBOX, checkpoint={"commit": True}
    )
    contrun.wait(run)
    commit = api.inspect_image(listed(contrun, run)["c1"]["image"])
    assert "nothing to free" in contrun("gc", "-y").stderr
    shutil.rmtree(contrun.home / "runs" / run)
    assert f"contrun-checkpoint/{run}" in contrun("gc", "-y").stdout
    remaining = api.images(quiet=True, all=True)
    assert commit["Id"] not in remaining and commit["Parent"] not in remaining
    assert api.images(BUSYBOX)


def test_gc_finds_what_an_interrupted_rm_left(scripted, monkeypatch):
    job = scripted()
    job.write({"model.pt": bytes(5000)})
    job.end("completed")
    job.close()
    monkeypatch.setattr(remove, "remove_tree", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        remove.remove([job.run])
    monkeypatch.setenv("DOCKER_HOST", "unix:///nowhere")
    found = garbage.find(job.run.home, None, print)
    assert sum(one.size for one in found) > 10_000
    for one in found:
        one.delete()
    assert [os.listdir(job.run.home.path / name) for name in ("runs", "submissions", "names")] == [[]] * 3
