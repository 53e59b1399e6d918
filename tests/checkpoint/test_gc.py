import os
import shutil
from unittest import mock

import pytest

from contrun.api import remove
from contrun.checkpoint.storage import garbage
from tests.checkpoint.saves import read, write
from tests.checkpoint.steering import end, listed, start, take
from tests.rig.images import BUSYBOX


def test_gc_asks_and_frees_only_what_no_run_needs(host_contrun):
    contrun = host_contrun
    assert "nothing to free" in contrun("gc").stderr
    runs = {}
    for name in ("done", "active"):
        run, exp = runs[name] = start(contrun, name=name)
        for value in "12":
            write(exp, {"state": value * 2048})
            take(contrun, run)
    (done, results), (active, _) = runs.values()
    end(results, 1, "exit 0")
    contrun.wait(done)
    shelf = contrun.home / "runs" / done / "checkpoints"
    write(shelf, {".draft-1/files/a": "left by a kill"})

    shown = contrun("gc", "--keep", "1", input="n\n", code=1)
    assert f"checkpoints c1 of done ({done})" in shown.stdout and active not in shown.stdout
    contrun("gc", "--keep", "1", "--dry-run")
    assert sorted(os.listdir(shelf)) == [".draft-1", "c1", "c2"]
    contrun("gc", "-y")
    assert sorted(os.listdir(shelf)) == ["c1", "c2"]
    contrun("gc", "--keep", "1", input="y\n")
    assert (list(listed(contrun, done)), list(listed(contrun, active))) == (["c2"], ["c1", "c2"])
    assert os.listdir(shelf) == ["c2"] and read(results) == {"state": b"2" * 2048}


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
