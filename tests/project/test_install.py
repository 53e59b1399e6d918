"""contrun works when installed as its users install it, on the oldest and newest Python that it claims."""

import re
import shutil
import sys
import zipfile

import pytest

from tests.project.checkout import fresh_clone
from tests.rig.images import pip
from tests.rig.pythons import python_of
from tests.rig.system import REPO, call

PROJECT = (REPO / "pyproject.toml").read_text()
VERSIONS = re.findall(r"Programming Language :: Python :: (3\.\d+)", PROJECT)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return fresh_clone(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=clone)
    (built,) = folder.iterdir()
    return built


@pytest.mark.slow
def test_the_wheel_holds_the_package_and_the_images_and_nothing_else(clone, wheel):
    tracked = call("git", "ls-files", "contrun", "images", cwd=clone).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == {re.sub("^images/", "contrun/images/", name) for name in tracked}


def test_the_lock_file_has_every_dependency_and_names_no_host():
    lock = (REPO / "requirements.lock").read_text()
    lists = re.findall(r"^(?:dependencies|dev) = \[(.*?)^\]", PROJECT, re.M | re.S)
    wanted = set(re.findall(r'^ +"([\w-]+)', "".join(lists), re.M))
    assert {"docker", "pytest"} <= wanted
    assert wanted - set(re.findall(r"^([\w-]+)==", lock, re.M)) == set(), "run scripts/lock"
    assert "://" not in lock


@pytest.mark.slow
@pytest.mark.parametrize(
    "version, packed", [(VERSIONS[0], True), pytest.param(VERSIONS[-1], False, marks=pytest.mark.wide)]
)
def test_the_wheel_and_the_repository_each_run_the_main_job(
    version, packed, clone, wheel, contrun, tf14_image, nvml
):
    assert f'requires-python = ">={VERSIONS[0]}"' in PROJECT
    venv = contrun.root / "venv"
    call(python_of(version), "-m", "venv", "--without-pip", venv)
    contrun.python, contrun.forks = venv / "bin/python", False
    contrun.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    pins = contrun.root / "pins.txt"
    pins.write_text("\n".join(re.findall(r"^(\w.*) \\$", (REPO / "requirements.lock").read_text(), re.M)))
    for folder in ("specs", "images"):
        shutil.copytree(REPO / folder, contrun.project / folder)

    source = wheel if packed else f"git+file://{clone}"
    call(*pip(), "--python", contrun.python, "install", "--no-compile", "--constraint", pins, source)
    # The CPU image stands in for TensorFlow's GPU image.
    flags = ("--set", f"build.args.BASE={tf14_image}", "--set", "env.STEPS=200")
    run = contrun.up("specs/tf14-gpu.yaml", *flags)
    assert len(contrun.wait(run)["attempts"][0]["gpus"]) == 1
    assert re.search(r"^step 200 .*^weights \w+$", contrun.logs(run), re.M | re.S)
    assert {process.cmdline()[0] for process in contrun.processes()} <= {str(contrun.python)}
    contrun.wait(contrun.up(runtime="host", command="true"))
    # Listing the commands imports each of them.
    assert "checkpoints" in contrun("--help").stdout
    assert "tf1.4-cpu" in contrun("images").stdout
