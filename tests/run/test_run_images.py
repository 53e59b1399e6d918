"""Pulls and builds show their progress, and go on when the connection that asked for them is cut."""

from tests.rig.images import BUSYBOX
from tests.rig.registry import Registry
from tests.run.jobs import read_until, refused


def test_a_pull_shows_progress_and_survives_a_disconnect(contrun, sshd, cleanup):
    registry = cleanup.enter_context(Registry(contrun.engine))
    registry.flowing.clear()
    client = sshd.connect(contrun, f"contrun up {contrun.spec(image=registry.image, command='echo pulled')}")
    read_until(client.stderr, b"fetched, 0 of 1 layers")
    sshd.cut()
    registry.flowing.set()
    contrun.wait("job")
    assert contrun.logs("job") == "pulled\n"


def test_a_build_shows_progress_and_survives_a_disconnect(contrun, sshd):
    step = "echo compiling-$((6 * 7)); until [ -e /tmp/go ]; do sleep 0.1; done; echo built >/proof"
    marker = contrun.root.name
    contrun.write(
        "image/Dockerfile", f"FROM {BUSYBOX}\nLABEL contrun.home={contrun.home}\nRUN : {marker}; {step}"
    )
    client = sshd.connect(contrun, f"contrun up {contrun.spec(build='image', command='cat /proof')}")
    read_until(client.stderr, b"compiling-42")
    sshd.cut()
    (builder,) = (one for one in contrun.engine.containers() if marker in one["Command"])
    contrun.engine.client.containers.get(builder["Id"]).exec_run("touch /tmp/go")
    contrun.wait("job")
    assert contrun.logs("job") == "built\n"


def test_a_failed_build_shows_its_output_and_leaves_nothing(contrun):
    contrun.write("image/Dockerfile", f"FROM {BUSYBOX}\nRUN echo no-compiler-$((6 * 7)); exit 3")
    said = refused(contrun, "up", contrun.spec(build="image", command="true")).partition("contrun: ")[2]
    assert "non-zero code: 3" in said and "no-compiler-42" in said and "fix: correct" in said
    assert not [one for one in contrun.engine.containers() if "no-compiler" in one["Command"]]
