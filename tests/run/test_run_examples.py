"""The main example. The demo's tests run specs/hello.yaml."""

import re

import pytest

from contrun.repro.record import record_of
from contrun.store.home import Home
from tests.rig.polling import eventually
from tests.rig.system import REPO
from tests.run.jobs import read_until


@pytest.mark.parametrize("steps", [1000, pytest.param(4000, marks=pytest.mark.wide)])
def test_tensorflow_trains_through_a_cut_connection_and_resumes_to_the_same_weights(
    contrun, sshd, tf14_image, steps
):
    spec = REPO / "specs/tf14-cpu.yaml"
    first = sshd.connect(contrun, f"contrun up {spec} --set env.STEPS={steps} -f", tty=True)
    read_until(first.stdout, b"step 100 ")
    sshd.cut()
    log = sshd.connect(contrun, "contrun logs -f").communicate()[0].decode()
    assert len(contrun.wait("tf14-cpu")["attempts"]) == 1
    assert "TensorFlow 1.4.0 on Python 2.7." in log
    assert re.findall(r"^step (\d+) ", log, re.M) == [str(step) for step in range(100, steps + 1, 100)]
    assert 1.8 < float(re.search(r"^radius (\S+)", log, re.M)[1]) < 2.2
    (first_run,) = Home(contrun.home).find("tf14-cpu")
    pythons = eventually(lambda: record_of(first_run).surroundings.pythons)
    assert [(one.packages["tensorflow"], one.version[:3]) for one in pythons if one.version < "3"] == [
        ("1.4.0", "2.7")
    ]

    run = contrun.up(spec, "--set", "env.STEPS=234")
    contrun.wait(run)
    contrun("resume", run, "--set", f"env.STEPS={steps}")
    contrun.wait(run)
    assert re.search(r"^restored \S*model/gan-234$", contrun.logs(run), re.M)
    assert contrun.logs(run, "-n", "1") == re.search(r"^weights \w+\n", log, re.M)[0]
