"""The specs that the project ships, as they stand."""

import re

from tests.rig.images import HELLO_BASE
from tests.rig.system import REPO
from tests.run.jobs import read_until


def test_hello(contrun):
    contrun.engine.load(HELLO_BASE)
    run = contrun.up(REPO / "specs/hello.yaml")
    contrun.wait(run)
    assert contrun.logs(run).startswith(f"hello from run {run}, attempt 1\nstep 1 of 3\n")
    assert (contrun.path(run) / "result.txt").read_text()


def test_tensorflow_trains_through_a_cut_connection_and_resumes_to_the_same_weights(
    contrun, sshd, tf14_image
):
    spec = REPO / "specs/tf14-cpu.yaml"
    first = sshd.connect(contrun, f"contrun up {spec} -f", tty=True)
    read_until(first.stdout, b"step 100 ")
    sshd.cut()
    log = sshd.connect(contrun, "contrun logs -f").communicate()[0].decode()
    assert len(contrun.wait("tf14-cpu")["attempts"]) == 1
    assert "TensorFlow 1.4.0 on Python 2.7." in log
    assert re.findall(r"^step (\d+) ", log, re.M) == [str(step) for step in range(100, 4001, 100)]
    assert 1.8 < float(re.search(r"^radius (\S+)", log, re.M)[1]) < 2.2

    run = contrun.up(spec, "--set", "env.STEPS=1234")
    contrun.wait(run)
    contrun("resume", run, "--set", "env.STEPS=4000")
    contrun.wait(run)
    assert re.search(r"^restored \S*model/gan-1234$", contrun.logs(run), re.M)
    assert contrun.logs(run, "-n", "1") == re.search(r"^weights \w+\n", log, re.M)[0]
