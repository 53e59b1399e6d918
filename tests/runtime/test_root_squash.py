"""The reasoning alone. `scripts/test --guest` tries it on a real file server."""

import pytest

from contrun.runtime.docker import root_squash
from contrun.runtime.docker.refusals import start_error
from contrun.runtime.docker.sidecar import bind
from contrun.spec.model import Spec, Volume
from contrun.store.home import Home

DENIED = 'invalid mount config for type "bind": stat /x: permission denied'


@pytest.fixture
def share(tmp_path, monkeypatch):
    monkeypatch.setattr(root_squash, "on_network", lambda path: str(path).startswith(f"{tmp_path}/nfs"))
    for folder in ("nfs/a b", "nfs/a b/state", "nfs/a b/state/runs", "nfs/a b/state/runs/work"):
        (tmp_path / folder).mkdir(0o700, parents=True)
    return tmp_path / "nfs/a b"


def test_contrun_opens_only_its_own_folders_and_names_the_rest(share):
    config = {"Mounts": [bind(share / "state/runs/work", "/job")]}
    root_squash.let_engine_through(Home(share / "state"), config)
    modes = [(share / one).stat().st_mode & 0o777 for one in ("", "state", "state/runs", "state/runs/work")]
    assert modes == [0o700, 0o700, 0o701, 0o700]
    assert f"`chmod o+x '{share}' '{share}/state'`" in start_error(DENIED, config).fix
    assert "chmod" not in start_error("no space left on device", config).fix
    assert "chmod" not in start_error(DENIED, {"Mounts": [bind(share.parents[1], "/job")]}).fix


def test_a_root_job_is_warned_of_each_network_folder_that_it_would_write(share, tmp_path, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 1000)
    volumes = (Volume(f"{share}/out", "/out"), Volume(f"{share}/data", "/data", read_only=True))
    (warning,) = root_squash.warnings(Home(tmp_path / "local"), Spec("", "", user="0:0", volumes=volumes))
    assert f"can't write in {share}/out" in warning
    assert root_squash.warnings(Home(share), Spec("", "", volumes=volumes)) == []
