"""scripts/demo, from a fresh clone, on each kind of machine that it knows."""

import os
import re
import subprocess

import pytest

from tests.project.checkout import fresh_clone
from tests.rig.engine import Engine
from tests.rig.system import cache_folder

pytestmark = pytest.mark.slow


def shell(contrun, line):
    child = contrun.spawn(["bash", "-ec", line], stderr=subprocess.STDOUT)
    output = child.communicate()[0].decode()
    assert child.returncode == 0, output
    return output


@pytest.mark.engine
def test_with_no_docker_root_gets_a_private_engine_that_runs_tensorflow_too(host_contrun, engine, cleanup):
    contrun = host_contrun
    fresh_clone(contrun.project)
    private = Engine(contrun.root / "engine")
    cleanup.callback(private.remove)
    contrun.env |= {"CONTRUN_DEMO_ENGINE": str(private.folder), "CONTRUN_RIG_CACHE": str(cache_folder())}

    output = shell(contrun, "scripts/demo")
    assert "private one" in output
    assert "step 3 of 3" in output

    advice = re.search(r"To go on in this shell:\n\n(.*?)\n\n", output, re.S)[1]
    assert re.search(r"^weights \w+$", shell(contrun, f"{advice} --set env.STEPS=100"), re.M)

    again = shell(contrun, f"DOCKER_HOST={private.host} scripts/demo")
    assert "Using your Docker" in again
    assert "step 3 of 3" in again
    assert "Installing" not in again

    shell(contrun, "scripts/demo --stop")
    assert not private.folder.exists()
    assert shell(contrun, "git status --porcelain") == ""


def test_with_neither_docker_nor_root_it_uses_the_host_runtime(make_contrun, users):
    contrun = make_contrun(user=users[0])
    fresh_clone(contrun.project / "clone")
    subprocess.run(["chown", "-R", f"{users[0].name}:", contrun.project], check=True)
    contrun.env |= {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))}
    output = shell(contrun, "clone/scripts/demo")
    assert "host runtime" in output
    assert "step 3 of 3" in output
