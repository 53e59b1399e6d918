"""What the containerd image store answers differently, in memory and on whichever engine the tests have."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from docker.errors import APIError

from contrun.doctor import disks
from contrun.errors import ContrunError
from contrun.runtime.docker import files
from contrun.runtime.docker.images import digests, store
from tests.rig.images import BUSYBOX
from tests.rig.registry import Registry

CONTAINERD = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
CLASSIC = {"DriverStatus": [["Backing Filesystem", "extfs"]]}
SYSTEM = {"Containerd": {"Address": "/run/containerd/containerd.sock"}}
ID, OTHER = "sha256:" + "a" * 64, "sha256:" + "b" * 64


@pytest.mark.parametrize(
    ("product", "listed", "found", "asked"),
    [
        ("Engine", [f"mine@{OTHER}"], f"mine@{OTHER}", []),
        ("Podman Engine", [f"mine@{OTHER}"], None, ["mine"]),
        ("Engine", [f"contrun-kept@{ID}"], None, []),
        ("Engine", [f"mine@{ID}"], None, ["mine"]),
        ("Engine", [f"mine@{ID}", f"public@{ID}"], f"public@{ID}", ["mine", "public"]),
    ],
)
def test_a_digest_that_every_name_gets_counts_once_a_registry_has_it(
    monkeypatch, product, listed, found, asked
):
    names, version = [], {"Components": [{"Name": product, "Version": "5.0"}]}

    def inspect_distribution(digest, _):
        names.append(digest.partition("@")[0])
        if names[-1] != "public":
            raise ContrunError("denied")

    api = SimpleNamespace(inspect_distribution=inspect_distribution)
    monkeypatch.setattr(digests, "calling", lambda *_: nullcontext(api))
    monkeypatch.setattr(digests, "describe", lambda _: ({}, version))
    monkeypatch.setattr(digests, "login_for", lambda _: ({}, None))
    assert (digests.in_registry(None, ID, listed), names) == (found, asked)


READY = {"/job": 1, "/sbin": 0, "/sbin/docker-init": 1, "/work": 1}
WRITTEN = READY | {"/tmp": 0, "/tmp/a": 1}


@pytest.mark.parametrize(
    ("info", "listed", "changed", "kept"),
    [
        (CONTAINERD, [{"SizeRw": 16384}], READY, False),
        (CONTAINERD, [{"SizeRw": 16384}], WRITTEN, True),
        (CONTAINERD, [{}], WRITTEN, True),
        (CLASSIC, [{"SizeRw": -1}], WRITTEN, True),
        (CLASSIC, [], WRITTEN, True),
        (CLASSIC, [{}], WRITTEN, False),
    ],
)
def test_only_the_classic_stores_size_shows_that_nothing_was_written(
    monkeypatch, info, listed, changed, kept
):
    api = SimpleNamespace(
        containers=lambda **_: listed,
        diff=lambda _: [{"Path": path, "Kind": kind} for path, kind in changed.items()],
        inspect_container=lambda _: {"Mounts": [{"Destination": "/job"}], "Config": {"WorkingDir": "/work"}},
    )
    monkeypatch.setattr(files, "connect", lambda *_: nullcontext(api))
    monkeypatch.setattr(files, "describe", lambda _: (info, {}))
    assert files.own_changes(None, "job")[1] == (changed if kept else {})


@pytest.mark.parametrize(
    ("info", "settings", "folder"),
    [
        (CLASSIC | SYSTEM, "", None),
        (CONTAINERD | {"Containerd": {"Address": "/var/run/docker/containerd/containerd.sock"}}, "", None),
        (CONTAINERD | SYSTEM, '#root = "/a"\n[plugins.x]\nroot = "/b"', Path("/var/lib/containerd")),
        (CONTAINERD | SYSTEM, "version = 3\nroot = '/big/containerd'\n[grpc]", Path("/big/containerd")),
    ],
)
def test_the_machines_containerd_keeps_images_in_a_folder_of_its_own(tmp_path, info, settings, folder):
    (tmp_path / "config.toml").write_text(settings)
    assert store.outside_folder(info, tmp_path / "config.toml") == folder


def test_a_closed_folder_around_containerds_socket_is_no_error(monkeypatch):
    monkeypatch.setattr("os.stat", Mock(side_effect=PermissionError(13, "Permission denied")))
    found = store.outside_folder(CONTAINERD)
    monkeypatch.undo()
    assert found is None


def test_a_commit_whose_layer_was_swept_away_is_made_again():
    words = "failed to commit: rename /data/ingest/49/data /data/blobs/sha256/fe: no such file or directory"
    swept, full = APIError("", explanation=words), APIError("", explanation="no space left on device")
    api = SimpleNamespace(commit=Mock(side_effect=[swept, swept, {"Id": ID}, full, {"Id": ID}]))
    assert store.commit(api, "job", "name", "tag") == ID
    with pytest.raises(APIError):
        store.commit(api, "job", "name", "tag")


def test_doctor_measures_both_folders(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "outside_folder", lambda _: tmp_path)
    own, images = disks.engine_folders({"DockerRootDir": "/"})
    assert "the engine's folder, /," in own.message and f"images, {tmp_path}, has" in images.message


@pytest.mark.wide
def test_only_a_pulled_image_counts_as_in_a_registry(contrun):
    def noted(image):
        run = contrun.up(command="true", image=image)
        contrun.wait(run)
        return "--with-image packs it" in contrun("export", run).stderr

    api = contrun.engine.client.api
    with Registry(contrun.engine) as registry:
        assert not noted(registry.image)
        api.tag(BUSYBOX, f"{registry.address}/never-pushed")
        try:
            assert noted(f"{registry.address}/never-pushed")
        finally:
            api.remove_image(f"{registry.address}/never-pushed")
