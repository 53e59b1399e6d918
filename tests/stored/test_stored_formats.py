"""What each released storage format holds must open whole. keep.py wrote the folders."""

import json
from pathlib import Path

import pytest

from contrun.base.machine import host_name
from contrun.store.run import FORMAT
from tests.core import trainer
from tests.core.training import assert_undisturbed, causes
from tests.rig.system import call
from tests.stored.keep import HOST


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return Path(__file__).with_name(f"format-{request.param}")


@pytest.fixture
def shown(folder, host_contrun):
    """Unpacks the state folder as if this machine had written it, and gives what contrun said of its runs."""
    then = json.loads((folder / "shown.json").read_text())
    call("tar", "--no-same-owner", "-xf", folder / "state.tar.gz", "-C", host_contrun.root)
    for name in ("run.json", "private.json"):
        for path in host_contrun.home.glob(f"runs/*/{name}"):
            moved = path.read_text().replace(then["root"], str(host_contrun.root))
            path.write_text(moved.replace(f'"{HOST}"', json.dumps(host_name())))
    return then["runs"]


def known_part(now, then):
    """`now` without the keys that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


def test_runs_read_as_they_did(shown, host_contrun):
    assert len(host_contrun.json("ps", "-a", "--json")) == len(shown) == 4
    for then in shown:
        run = then["inspect"]["id"]
        assert known_part(host_contrun.inspect(run), then["inspect"]) == then["inspect"]
        assert host_contrun.logs(run, text=False) == then["log"].encode("latin-1")
        samples = host_contrun.json("metrics", run, "--json")
        assert known_part(samples, then["metrics"]) == then["metrics"]


def test_a_stored_hang_is_still_explained(shown, host_contrun):
    source = (host_contrun.path("hung") / "train.py").read_text().splitlines()
    line = source.index("        queue.Queue().get()") + 1
    assert causes(host_contrun.inspect("hung")) == ["hang", "completed"]
    assert f"train.py:{line}" in host_contrun("why", "hung").stdout
    host_contrun("report", "hung", "-o", "report.html")
    assert f"train.py:{line}" in (host_contrun.project / "report.html").read_text()


def test_stored_checkpoints_verify_and_restore(shown, host_contrun):
    host_contrun("checkpoints", "stopped", "--verify")
    saved = []
    for checkpoint in host_contrun.inspect("stopped")["checkpoints"]:
        host_contrun("restore", "stopped", checkpoint["id"], "--to", checkpoint["id"])
        (state,) = (host_contrun.project / checkpoint["id"]).rglob("state.json")
        saved.append(json.loads(state.read_text()))
    assert saved[-2:] == [[step, trainer.weights_after(step, "0")] for step in (20, 22)]


def test_a_stored_run_resumes(shown, host_contrun):
    host_contrun("resume", "stopped")
    assert causes(assert_undisturbed(host_contrun, "stopped")) == ["stopped", "completed"]
    assert host_contrun.logs("stopped", "--attempt", 2).startswith("from 22 ")


def test_a_stored_run_reruns_from_its_frozen_code(shown, host_contrun):
    run = host_contrun("rerun", "stopped", "--set", "env.HOLD=-1").stdout.strip()
    assert_undisturbed(host_contrun, run)
    assert host_contrun.logs(run).startswith("from 0 ")


def test_a_stored_export_imports_and_resumes(folder, host_contrun):
    run = host_contrun("import", folder / "export.tar.gz").stdout.strip()
    host_contrun("resume", run)
    assert_undisturbed(host_contrun, run)
    assert host_contrun.logs(run, "--attempt", 2).startswith("from 22 ")
