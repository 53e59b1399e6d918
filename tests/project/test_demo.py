"""scripts/demo, from a fresh clone, on each kind of machine that it knows."""

import os
import re
import subprocess

import pytest

from tests.project.checkout import fresh_clone
from tests.rig.engine import Engine
from tests.rig.images import TF14_BASE
from tests.rig.system import cache_folder, call

pytestmark = pytest.mark.slow


def shell(contrun, line):
    child = contrun.spawn(["bash", "-ec", line], stderr=subprocess.STDOUT)
    output = child.communicate()[0].decode()
    assert child.returncode == 0, output
    return output


def lend_packages(contrun, clone):
    """A .venv that borrows the tests' own packages, which leaves pip only contrun to install."""
    call(contrun.python, "-m", "venv", "--without-pip", clone / ".venv")
    (site,) = clone.glob(".venv/lib/*/site-packages")
    (site / "tests-packages.pth").write_text(
        str(contrun.python.parents[1] / site.relative_to(clone / ".venv"))
    )


def ran_hello(contrun, output):
    run = contrun.wait("hello")["id"]
    assert "step 3 of 3" in output
    assert contrun.logs(run).startswith(f"hello from run {run}, attempt 1\nstep 1 of 3\n")
    assert (contrun.path(run) / "result.txt").read_text()


@pytest.mark.engine
@pytest.mark.parametrize(
    "train", [False, pytest.param(True, marks=pytest.mark.wide)], ids=["hello", "tensorflow"]
)
def test_with_no_docker_root_gets_a_private_engine_and_tensorflow_on_request(
    host_contrun, engine, cleanup, train
):
    contrun = host_contrun
    lend_packages(contrun, fresh_clone(contrun.project))
    private = Engine(contrun.root / "engine")
    cleanup.callback(private.remove)
    contrun.env |= {"CONTRUN_DEMO_ENGINE": str(private.folder), "CONTRUN_RIG_CACHE": str(cache_folder())}

    output = shell(contrun, "scripts/demo")
    assert "private one" in output
    ran_hello(contrun, output)

    advice = re.search(r"To go on in this shell:\n\n(.*?)\n\n", output, re.S)[1]
    assert not private.client.api.images(TF14_BASE)
    if train:
        assert re.search(r"^weights \w+$", shell(contrun, advice), re.M)

    again = shell(contrun, f"DOCKER_HOST={private.host} scripts/demo")
    assert "Using your Docker" in again
    assert "step 3 of 3" in again
    assert "Installing" not in again

    shell(contrun, "scripts/demo --stop")
    assert not private.folder.exists()
    assert shell(contrun, "git status --porcelain") == ""


@pytest.mark.parametrize("lent", [True, pytest.param(False, marks=pytest.mark.wide)], ids=["lent", "bare"])
def test_with_neither_docker_nor_root_it_uses_the_host_runtime(make_contrun, users, lent):
    contrun = make_contrun(user=users[0])
    clone = fresh_clone(contrun.project / "clone")
    if lent:
        lend_packages(contrun, clone)
    subprocess.run(["chown", "-R", f"{users[0].name}:", contrun.project], check=True)
    contrun.env |= {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))}
    output = shell(contrun, "clone/scripts/demo")
    assert "host runtime" in output
    ran_hello(contrun, output)
