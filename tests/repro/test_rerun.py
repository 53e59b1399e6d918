"""The record, `rerun` and `diff`."""

import subprocess
import sys

from contrun import __version__
from contrun.repro.compare import compare
from contrun.repro.record import record_of
from contrun.runtime.docker.images.build_context import keep_copy, kept_name, read_context
from contrun.spec.model import Build
from contrun.store.home import Home
from tests.rig.images import BUSYBOX, PYTHON, derive
from tests.rig.polling import eventually
from tests.rig.registry import Registry
from tests.views.month import store

INSTALL = (
    "d=/usr/lib/python3/dist-packages/My_Lib-{0}.dist-info; mkdir -p $d; "
    "printf 'Name: My_Lib\\nVersion: {0}\\n' > $d/METADATA"
)


def record(contrun, run):
    """From files alone, once the supervisor has written all of it."""

    def whole():
        found = record_of(Home(contrun.home).run(run))
        return found.surroundings.pythons is not None and found.surroundings.gpus is not None and found

    return eventually(whole)


def finished(contrun, *flags, **keys):
    run = contrun.up(None, *flags, **keys)
    contrun.wait(run)
    return run


def again(contrun, run, *flags):
    done = contrun("rerun", run, "-f", *flags)
    new, _, printed = done.stdout.partition("\n")
    return new, printed, done.stderr


def differences(contrun, a, b):
    found = contrun.json("diff", a, b, "--json")["differences"]
    return {(one["section"], one["key"]): (one["a"], one["b"]) for one in found}


def git(contrun, *words):
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    return subprocess.check_output(["git", *who, *words], cwd=contrun.project, text=True).strip()


def test_even_an_instant_job_gets_a_whole_record_and_diff_compares_two(nvml, contrun):
    script = contrun.write("train.sh", "rate=0\n")
    git(contrun, "init", "-q")
    git(contrun, "add", "train.sh")
    git(contrun, "commit", "-qm", "Start")
    script.write_text("rate=1\n")
    gone = contrun.write("gone.txt", "x\n")
    keys = {"code": ".", "gpus": 1, "command": "sh train.sh", "resume": "off"}
    a = finished(contrun, setup=INSTALL.format("1.0"), env={"LR": "1e-3"}, **keys)
    the_record_is_whole(contrun, record(contrun, a))

    script.write_text("rate=2\nexit 3\n")
    gone.unlink()
    b = contrun.up(setup=INSTALL.format("2.0"), env={"LR": "1e-4"}, **keys)
    contrun.wait(b, code=3)
    record(contrun, b)
    found = differences(contrun, a, b)
    assert found["spec", "env.LR"] == ("1e-3", "1e-4") and found["packages", "my-lib"] == ("1.0", "2.0")
    assert found["code", "gone.txt"][1] is None and found["result", "exit code"] == ("0", "3")
    assert ("image", "id") in found and ("spec", "command") not in found
    shown = contrun("diff", a, b).stdout
    assert "  env.LR: 1e-3 -> 1e-4\n" in shown and "    -rate=1\n    +rate=2\n" in shown
    assert "rate" not in contrun("diff", a, b, "--brief").stdout


def the_record_is_whole(contrun, found):
    on = found.surroundings
    assert (on.contrun, on.driver, on.driver_cuda) == (__version__, "535.183.01", "12.2")
    assert on.engine == f"Docker {contrun.engine.client.version()['Version']}"
    assert [(card.name, card.capability) for card in on.gpus] == [("NVIDIA GeForce GTX 1080 Ti", "6.1")]
    (python,) = on.pythons
    assert python.version.startswith("3.11") and python.packages["my-lib"] == "1.0"
    assert found.image.base == contrun.engine.client.images.get(PYTHON).id != found.image.id
    assert (
        found.code["commit"] == git(contrun, "rev-parse", "HEAD")
        and "-rate=0\n+rate=1" in found.code["patch"]
    )
    eventually(lambda: not contrun.containers())


def test_a_host_job_records_the_python_that_it_names_and_its_live_commit(host_contrun):
    contrun = host_contrun
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", contrun.project / "env"], check=True)
    (site,) = contrun.project.glob("env/lib/*/site-packages")
    (site / "old_style-0.3-py2.7.egg-info").write_text("Name: old.style\nVersion: 0.3\n")
    git(contrun, "init", "-q")
    git(contrun, "commit", "-qm", "Start", "--allow-empty")
    run = finished(contrun, code={"path": ".", "live": True}, command=". env/bin/activate && python -V")
    found = record(contrun, run)
    assert found.surroundings.pythons[0].packages == {"old-style": "0.3"}
    assert found.code["commit"] == git(contrun, "rev-parse", "HEAD")

    (site / "new-2.0.dist-info").mkdir()
    said = again(contrun, run)[2]
    assert "worked live" in said and "packages: new none -> 2.0" in said


def test_rerun_has_the_submitted_code_and_image_though_both_have_moved_on(contrun):
    client, image = contrun.engine.client, f"contrun-test/trainer:{contrun.root.name}"
    derive(client, image, "ENV VERSION=first", home=contrun.home)
    script = contrun.write("src/job.sh", "echo $VERSION; echo submitted; echo 'echo rewritten' > job.sh\n")
    run = finished(contrun, image=image, code="src", command="sh job.sh")
    record(contrun, run)
    script.write_text("echo edited\n")
    derive(client, image, "ENV VERSION=second", home=contrun.home)
    eventually(lambda: not contrun.containers())
    client.images.prune({"label": f"contrun.home={contrun.home}"})

    new, printed, said = again(contrun, run)
    assert new != run and printed == "first\nsubmitted\n" and "are the same" in said
    assert differences(contrun, run, new) == {}


def test_rerun_pulls_a_removed_image_by_its_digest(contrun):
    with Registry(contrun.engine) as registry:
        done = contrun("up", contrun.spec(image=registry.image, command="ls /tmp"), "-f")
        assert f"Pulling {registry.image}" in done.stderr
        run = done.stdout.split()[0]
        image = record(contrun, run).image
        assert [digest.partition("sha256:")[0] for digest in image.digests] == [f"{registry.image}@"]
        eventually(lambda: not contrun.containers())
        contrun.engine.client.api.remove_image(image.id, force=True)
        new, printed, said = again(contrun, run)
        assert f"Pulling {image.digests[0]}" in said and printed == contrun.logs(run)
        assert record(contrun, new).image.id == image.id
        contrun.engine.client.api.tag(image.id, registry.image)  # by which the registry removes it


def test_rerun_rebuilds_a_removed_image_from_the_context_that_it_had_and_says_so(contrun):
    stamp = "RUN cat /proc/sys/kernel/random/uuid > /stamp"
    contrun.write("image/Dockerfile", f"FROM {BUSYBOX}\nCOPY sub /sub\n{stamp}\n")
    data = contrun.write("image/sub/data", f"then {contrun.root}\n")
    run = finished(contrun, build="image", command="cat /sub/data")
    image = record(contrun, run).image.id
    eventually(lambda: not contrun.containers())
    # Removed by its id, an image of several names leaves its build's steps in the containerd store.
    for tag in contrun.engine.client.api.inspect_image(image)["RepoTags"]:
        contrun.engine.client.api.remove_image(tag)
    data.write_text("now\n")
    _, printed, said = again(contrun, run)
    assert printed.startswith("then") and "this is not the image that the run had" in said


def test_rerun_says_what_it_could_not_keep(nvml, host_contrun):
    contrun = host_contrun
    contrun.write("data/x", "")
    contrun.env["TOKEN"] = "the-first-value"
    keys = {"gpus": 1, "volumes": ["./data:/job/data"], "secrets": ["TOKEN"]}
    run = finished(contrun, command='test -n "$TOKEN"', **keys)
    record(contrun, run)
    nvml.reset(driver="570.86", name="NVIDIA A100")
    contrun.env["TOKEN"] = "the-second-value"
    new, _, said = again(contrun, run)
    assert "driver: 535.183.01 -> 570.86" in said and "GTX 1080 Ti -> NVIDIA A100" in said
    assert "may overwrite" in said and "secret TOKEN has another value" in said
    assert differences(contrun, run, new)["variables", "TOKEN"] == ("set", "another value")

    (contrun.project / "data").rename(contrun.project / "moved")
    assert "which is not there" in contrun("rerun", run, code=1).stderr
    del contrun.env["TOKEN"]
    again(contrun, run, "--set", "volumes=[./moved:/job/data]")


def test_rerun_of_a_host_sweep_keeps_its_variables_and_takes_overrides(host_contrun):
    contrun = host_contrun
    contrun.env["FROM_SHELL"] = "then"
    contrun.up_all(command="echo $FROM_SHELL $SEED $LR", matrix={"SEED": [1, 2]}, env={"LR": "1e-3"})
    contrun("wait", "job")
    contrun.env["FROM_SHELL"] = "now"
    runs = contrun("rerun", "job", "--set", "env.LR=1e-4", "--name", "lower").stdout.split()
    contrun("wait", "lower")
    assert [contrun.logs(run) for run in runs] == ["then 1 1e-4\n", "then 2 1e-4\n"]
    assert differences(contrun, *runs) == {("spec", "env.SEED"): ("1", "2")}


def test_rerun_refuses_frozen_code_that_was_changed(host_contrun):
    host_contrun.write("src/job.sh", "true\n")
    run = finished(host_contrun, code="src", command="sh job.sh")
    (Home(host_contrun.home).run(run).frozen_code() / "job.sh").write_text("false\n")
    assert "has been changed or removed" in host_contrun("rerun", run, code=1).stderr
    again(host_contrun, run, "--set", "code=src")


def test_diff_shows_the_dockerfile_and_the_context(host_contrun):
    build, runs = Build(str(host_contrun.project / "image")), []
    for version in ("1", "2"):
        host_contrun.write("image/Dockerfile", f"FROM base:{version}\n")
        host_contrun.write("image/sub/needs.txt", f"numpy=={version}\n")
        host_contrun.write("image/same.txt", "same\n")
        runs += store(Home(host_contrun.home), "job", build=build)
        keep_copy(read_context(build), runs[-1].submission_folder / kept_name(build))
    found = compare(*runs)
    assert [(one.section, one.key) for one in found] == [("build", "Dockerfile"), ("build", "sub/needs.txt")]
    assert found[0].patch.endswith("-FROM base:1\n+FROM base:2") and "+numpy==2" in found[1].patch
