"""When a commit of a running job is sound, and when it pauses, with the engine in memory."""

import io
import tarfile
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from contrun.base.keepalive import Keepalive
from contrun.base.tree import Entry, Tree
from contrun.checkpoint.container import layer, live
from contrun.checkpoint.container.layer_state import LayerState
from contrun.checkpoint.saves.readiness import CHANGING, OPEN
from contrun.code import file_names
from contrun.errors import ContrunError, NoAnswer
from contrun.runtime.docker.files import ADDED, DELETED
from contrun.runtime.docker.replica import Changes

NOW = 1000
OLD = {"/out/model.pt": 100, "/out/train.log": 100, "/out/status": 100}


def look(times, deleted=(), coarse=False):
    """Files of one byte, each with when it last changed."""
    listing = {path: Entry("file", 1, 0o644, 0, int(at * 1e9), 1) for path, at in times.items()}
    return layer.Layer(tuple(listing), deleted, listing, None if coarse else Tree({}, ()), at=NOW)


@pytest.mark.parametrize(
    ("later", "by_the_engine", "in_a_replica"),
    [
        (look(OLD), set(), set()),
        (look(OLD | {"/out/train.log": 1001, "/out/new.log": 1001, "/out/status": 1001}), set(), set()),
        (look(OLD | {"/out/model.pt": 1001}), {"/out/model.pt"}, {"/out/model.pt"}),
        (look({}), {"/out/model.pt"}, {"/out/model.pt"}),
        (look(OLD, ("/etc/a",)), {"/etc/a"}, {"/etc/a"}),
        (look(OLD | {"/out/next.pt": 1001}), {"/out/next.pt"}, set()),
        (look(OLD | {"/out/unlisted.pt": 999}), {"/out/unlisted.pt"}, {"/out/unlisted.pt"}),
        (look(OLD | {"/out/same-second": 1001}, coarse=True), {"/out/same-second"}, {"/out/same-second"}),
        (layer.Layer((), ()), {"/"}, {"/"}),
    ],
)
def test_what_spoils_a_commit(later, by_the_engine, in_a_replica):
    state = LayerState(look(OLD), bystanders=frozenset({file_names.series("/out/status")}))
    assert state.disturbed(later, None) == by_the_engine
    assert state.disturbed(later, set(OLD)) == in_a_replica


def test_a_file_that_the_engine_passed_over_in_silence_spoils_a_replica():
    assert LayerState(look(OLD)).disturbed(look(OLD), {"/out/status"}) == {"/out/model.pt"}


class Scene:
    """Stands for the engine and the job. `calls` is what was asked of the engine."""

    def __init__(self, monkeypatch):
        self.calls, self.later, self.refusal, self.faults = [], look(OLD), None, {}
        run = SimpleNamespace(record=SimpleNamespace(engine=None), spec=SimpleNamespace(checkpoint=None))
        writer = SimpleNamespace(run=run, state=SimpleNamespace(image="image"), warn=lambda *_: None)
        self._committer = live.LiveCommitter(
            writer, SimpleNamespace(attempt=SimpleNamespace(container="job"))
        )
        monkeypatch.setattr(live.engine, "describe", lambda _: ({}, {}))
        monkeypatch.setattr(live, "replica", lambda *_: nullcontext(("replica", set(OLD))))
        monkeypatch.setattr(live, "pausing", lambda *_: nullcontext())
        monkeypatch.setattr(live.commits, "commit", self._commit)
        monkeypatch.setattr(live.commits, "opened", lambda *_: nullcontext("opened"))
        monkeypatch.setattr(live.commits, "discard", lambda *_: self.calls.append("discard"))
        monkeypatch.setattr(layer, "look", lambda _: self.later)
        monkeypatch.setattr(layer, "torn", lambda *_: (self.faults, set()))

    def _commit(self, run, container, checkpoint, original, pause):
        self.calls.append("paused" if pause else container)
        if self.refusal and container == "job" and not pause:
            raise self.refusal
        return {"image": "id", "tag": "tag"}

    def take(self, state):
        """The detail, and the number of tries that it took."""
        self.calls.clear()
        for count in range(1, 10):
            try:
                return self._committer.commit("c1", state, None, Keepalive()), count
            except live.Spoiled:
                continue
        raise AssertionError("no commit was ever made")


@pytest.fixture
def scene(monkeypatch):
    return Scene(monkeypatch)


@pytest.mark.parametrize(("logged", "source"), [(100, "job"), (NOW - 1, "replica")])
def test_still_saves_are_committed_at_once_without_a_pause(scene, logged, source):
    detail, _ = scene.take(LayerState(look(OLD | {"/out/train.log": logged})))
    assert (scene.calls, detail["pause"], "unsettled" in detail) == ([source], 0, False)


def test_a_commit_that_the_engine_refuses_is_made_from_a_replica(scene):
    scene.refusal = ContrunError("archive/tar: write too long")
    assert scene.take(LayerState(look(OLD)))[0]["pause"] == 0 and scene.calls == ["job", "replica"]


@pytest.mark.parametrize("refusal", [NoAnswer("gone"), ContrunError("no space left on device")])
def test_a_failure_that_a_pause_cannot_mend_is_reported(scene, refusal):
    scene.refusal = refusal
    with pytest.raises(type(refusal), match=refusal.message):
        scene.take(LayerState(look(OLD)))


def test_a_job_that_never_rests_is_paused_last_and_only_while_that_lasts(scene):
    state, scene.later = LayerState(look(OLD)), look(OLD | {"/out/model.pt": 1001})
    detail, tries = scene.take(state)
    assert (scene.calls, tries) == (["job", "discard", "paused"], live.TRIES + 1)
    assert detail["pause_reason"] == "/out/model.pt keeps changing" and detail["unsettled"]
    assert scene.take(state)[1] == 2
    scene.later = look(OLD)
    assert "pause_reason" not in scene.take(state)[0]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        (LayerState(look(OLD), busy={"/out/status": OPEN}), "/out/status is open for writing"),
        (LayerState(look(OLD, coarse=True), busy={"/out/status": CHANGING}), "/out/status keeps changing"),
        (LayerState(layer.Layer((), ())), "its files can't be looked at"),
    ],
)
def test_files_that_could_change_unseen_take_the_pause(scene, state, reason):
    assert scene.take(state)[0]["pause_reason"] == reason and scene.calls == ["paused"]


def test_a_torn_save_is_tried_again_and_at_last_taken_as_unsettled(scene):
    state, scene.faults = LayerState(look(OLD), busy={"/out/model.pt": CHANGING}), {"/out/model.pt": "is cut"}
    assert scene.take(state)[0]["unsettled"] and scene.calls.count("discard") == live.TRIES
    assert scene.take(state)[1] == 1


def engine_archives(files, asked, cut=None):
    """`files` maps each path to its bytes, None for a folder, or the path that it is a hard link to."""

    @contextmanager
    def archive(path):
        asked.append(path)
        buffer, start = io.BytesIO(), path.rindex("/") + 1
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for name, data in files.items():
                if f"{name}/".startswith(f"{path}/"):
                    member = tarfile.TarInfo(name[start:])
                    if isinstance(data, bytes):
                        member.size = len(data)
                    else:
                        member.type = tarfile.LNKTYPE if data else tarfile.DIRTYPE
                        member.linkname = (data or "")[start:]
                    tar.addfile(member, io.BytesIO(data) if member.size else None)
        yield [buffer.getvalue()[:cut]] if path in files else None

    return archive


def test_a_replica_gets_the_changes_and_nothing_else():
    long = "/usr/out/" + "é" * 120
    own = {"/usr": None, "/usr/out": None, long: b"x" * 700, "/usr/out/z": long, "/mnt": None, "/mnt/a": b""}
    others = {"/usr/of-the-image": b"1", "/usr/out/later": b"2", "/mnt/data": None, "/mnt/data/set": b"3"}
    changed = dict.fromkeys([*own, "/gone"], ADDED) | {"/usr": 0, "/usr/old": DELETED}
    changes, asked = Changes(changed, ["/mnt/data"]), []
    stream = b"".join(changes.blocks(engine_archives(own | others, asked), lambda: None))
    with tarfile.open(fileobj=io.BytesIO(stream)) as tar:
        assert sorted(f"/{name}" for name in tar.getnames()) == sorted(own) == sorted(changes.sent)
        assert tar.extractfile("usr/out/z").read() == b"x" * 700
    assert asked == ["/gone", "/mnt", "/mnt/a", "/usr", "/usr/out"]


def test_an_archive_that_ends_within_a_file_is_an_error():
    changes = Changes({"/a": ADDED}, [])
    with pytest.raises(tarfile.TarError):
        list(changes.blocks(engine_archives({"/a": b"x" * 2000}, [], cut=1024), lambda: None))
    assert not changes.sent
