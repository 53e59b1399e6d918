"""Real engines that map ids: an ordinary user's Podman and Docker, and root's Docker with userns-remap."""

import json
import os
import shutil
import subprocess

import pytest

from contrun.runtime.docker import commits, sidecar
from contrun.store.home import Home
from tests.rig import images
from tests.rig.polling import eventually
from tests.rig.rootless import Podman, Remapped
from tests.rig.system import REPO
from tests.run.jobs import gate, release

pytestmark = pytest.mark.wide

COMMITS = {"commit": True, "every": "2s", "keep": 1}
CONFORM = """
    import inspect, pathlib, sys
    from tests.runtime import bench, test_conformance

    root, endpoint, image = pathlib.Path(sys.argv[1]), *sys.argv[2:]
    for name, test in vars(test_conformance).items():
        if name.startswith("test_") and "bench" in (wanted := inspect.signature(test).parameters):
            keys = {"image": image, "network": "none"}
            given = {"bench": bench.Bench(root, keys, endpoint), "tmp_path": root}
            test(*map(given.get, wanted))
            print(name, "passed")
    """


@pytest.fixture
def contrun(make_contrun, mapped_engine):
    """The user's driver. A rootless engine is left for contrun to find."""
    driver = make_contrun(mapped_engine, user=mapped_engine.user)
    driver.defaults = {"image": images.BUSYBOX, "network": "none"}
    if not isinstance(mapped_engine, Remapped):
        del driver.env["DOCKER_HOST"]
        driver.env["XDG_RUNTIME_DIR"] = str(mapped_engine.folder)
        if os.access("/var/run/docker.sock", os.F_OK):  # the machine's own is no test's to use
            driver.env["DOCKER_HOST"] = mapped_engine.host
    return driver


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*") if path.name != "go"}


def test_the_conformance_suite_passes_for_the_user(contrun):
    """In a process of the user's, since the engine can't read what root would write."""
    for folder in ("rig", "runtime"):
        shutil.copytree(REPO / "tests" / folder, contrun.project / "tests" / folder)
    contrun.write("conform.py", CONFORM)
    argv = [contrun.python, "conform.py", contrun.root, contrun.engine.host, images.BUSYBOX]
    child = contrun.spawn(argv, stderr=subprocess.STDOUT)
    output = child.communicate()[0].decode()
    assert child.returncode == 0 and output.count("passed") >= 5, output


def test_a_job_runs_is_joined_and_leaves_its_files_to_the_user(contrun):
    command = f'echo "${{CUDA_VISIBLE_DEVICES-unset}} $(hostname -i) $(ulimit -n)"; {gate()}; touch model ~/a'
    limits = {"cpus": 1, "memory": "200MB", "pids": 99}
    done = contrun("up", contrun.spec(command=command, resources=limits))
    run = done.stdout.strip()
    assert ("ignores `resources.memory`" in done.stderr) != isinstance(contrun.engine, Remapped)
    cards, address, files = contrun.wait_for_log(run, "\n").split(maxsplit=2)
    assert (cards, address) == ("unset", "127.0.0.1") and int(files.split()[-1]) > 1024
    assert contrun("exec", run, "--", "sh", "-c", "cat; exit 3", input="in", code=3).stdout == "in"
    release(contrun, run)
    contrun.wait(run)
    assert owners(contrun.path(run).parent) == {contrun.user.uid}
    assert not list(contrun.path(run).parent.glob("attempts/*/container"))
    contrun("rm", "-y", run)
    assert contrun.job_containers() == []


def test_a_volume_may_have_any_name_and_stays_read_only(contrun):
    contrun.write("lr=1,seed=2/score", "read\n")
    run = contrun.up(command="cat /data/score; ! touch /data/new", volumes=["./lr=1,seed=2:/data:ro"])
    contrun.wait(run)
    assert contrun.logs(run).startswith("read\n")


def test_a_stop_through_the_engine_reaches_the_job(contrun):
    run = contrun.up(command="trap 'echo saved; exit 3' TERM; echo ready; while :; do sleep 0.1; done")
    contrun.wait_for_log(run, "ready")
    contrun.engine.client.api.stop(contrun.job_containers()[0]["Id"], timeout=30)
    record = contrun.wait_for(run, lambda record: record["attempts"][0]["cause"], "its end")
    assert "saved\n" in contrun.logs(run)
    tells_who = not contrun.engine.client.version()["Version"].startswith("4.")
    assert (record["attempts"][0]["cause"] == "stopped") == tells_who


def test_another_users_files_are_taken_and_handed_back(contrun):
    command = f"id -un; umask 077; mkdir exp; echo 1 >exp/state; touch ~/a; {gate()}; echo 2 >exp/state"
    run = contrun.up(command=command, user="4321:4321", checkpoint={"paths": ["exp"], "every": "1s"})
    contrun.wait_for(run, lambda record: record["checkpoints"], "a checkpoint")
    release(contrun, run)
    contrun.wait(run)
    assert contrun.logs(run) == "user4321\n"
    assert owners(contrun.path(run).parent / "home") == owners(contrun.path(run)) == {contrun.user.uid}
    contrun("rm", "-y", run)


def test_every_file_inside_the_container_is_copied_out(contrun):
    image = f"contrun-test/volume:{contrun.root.name.replace('_', '0')}"
    images.derive(contrun.engine.client, image, "VOLUME /data", home=contrun.home)
    command = (
        "mkdir -p /opt/exp /run/exp; echo deep >/opt/exp/w; ln /opt/exp/w /opt/exp/same;"
        "echo run >/run/exp/w; echo volume >/data/w; echo added >>/etc/group; cd /tmp;"
        "echo own >'a[b]'; echo other >ab; echo star >'s*'; echo secret >shut; chmod 0 shut;"
        "mkdir 'lr[1]' /data/in; echo folder >'lr[1]/w'; ln /data/w /data/in/same;"
        "ln -s /job work; ln -s nowhere dangling; ln -s ab latest; mkfifo pipe"
    )
    run = contrun.up(command=command, image=image, user="root", network="none")
    warnings = contrun.wait(run)["warnings"]
    copy = contrun.path(run).parent / "attempts/1/container"
    assert copy.exists(), warnings
    texts = {"opt/exp/w": "deep", "opt/exp/same": "deep", "run/exp/w": "run", "data/w": "volume"}
    texts |= {
        "etc/group": "added",
        "tmp/a[b]": "own",
        "tmp/ab": "other",
        "tmp/s*": "star",
        "tmp/shut": "secret",
    }
    texts |= {"tmp/lr[1]/w": "folder", "data/in/same": "volume"}
    assert {name: (copy / name).read_text().split()[-1] for name in texts} == texts
    assert [os.readlink(copy / "tmp" / name) for name in ("dangling", "latest")] == ["nowhere", "ab"]
    assert (copy / "tmp/work").is_symlink()


def test_commits_carry_a_run_on_or_are_refused(contrun):
    command = (
        'echo "$(cat /opt/count) ${GONE-unset} ${CUDA_VISIBLE_DEVICES-unset}"; mkdir -p /opt;'
        "while :; do date >>/opt/train.log; sleep 0.1; done &"
        f"echo $CONTRUN_ATTEMPT >/opt/count; {gate()}; rm /job/go; echo more >/opt/more;"
        f"{gate()}; rm /job/go; echo last >/opt/last; kill $!; exit 1"
    )
    spec = contrun.spec(command=command, user="root", checkpoint=COMMITS, env={"GONE": "x"}, resume="off")
    if isinstance(contrun.engine, Remapped):
        assert "userns-remap" in contrun("up", spec, code=1).stderr
        # Nor may a later change of mind trade a kept container for an empty commit.
        run = contrun.up(command="mkdir /opt; echo 1 >/opt/model.pt; exit 1", user="root", resume="off")
        contrun.wait(run, code=1)
        contrun("resume", run, "--set", "checkpoint.commit=true", code=None)
        assert contrun.wait(run, code=None)["checkpoints"] == [] and len(contrun.job_containers()) == 1
        return
    run = contrun.up(spec)

    def commit_twice_and_fail(earlier):
        for _ in range(2):
            earlier = contrun.wait_for(
                run, lambda record, old=earlier: record["checkpoints"][-1:] != old[-1:], "a commit"
            )["checkpoints"]
            release(contrun, run)
        return contrun.wait(run, code=1)["checkpoints"]

    before = commit_twice_and_fail([])
    contrun("resume", run, "--set", "env={}")
    commit_twice_and_fail(before)  # by which the image that it runs on is past retention
    assert [one["exit_code"] for one in contrun.inspect(run)["attempts"]] == [1, 1]
    assert "1 unset unset\n" in contrun.logs(run)
    api = contrun.engine.client.api
    newest = api.inspect_image(api.images(f"contrun-checkpoint/{run}")[0]["Id"])["Config"]
    assert newest["Labels"]["contrun.role"] == "checkpoint" and not newest.get("Entrypoint")
    stored = Home(contrun.home).run(run)
    flat = commits.flatten(stored, stored.state().checkpoints[-1].detail["image"], "flat")["image"]
    assert len(api.inspect_image(flat)["RootFS"]["Layers"]) <= 2
    assert sidecar.run(contrun.engine.host, flat, ["cat", "/opt/count"], {})[:2] == (0, b"2\n")
    contrun("rm", "-y", run)
    assert api.images(f"contrun-checkpoint/{run}") == []


def test_build_and_setup_make_the_image_once(contrun):
    contrun.write("image/Dockerfile", f"FROM {images.BUSYBOX}\nRUN echo built >/built\nENV A=kept\n")
    contrun.write("code/needs", "set up\n")
    keys = {"build": "image", "setup": "cp needs /installed", "code": "code", "network": "host"}
    for number in (1, 2):
        contrun.write("code/train.sh", f"cat /built /installed; echo $A {number}")
        done = contrun("up", contrun.spec(command="sh train.sh", **keys))
        run = done.stdout.strip()
        contrun.wait(run)
        assert contrun.logs(run) == f"built\nset up\nkept {number}\n"
        assert ("Running setup" in done.stderr) == (number == 1)
        assert contrun.inspect(run)["warnings"] == []
    contrun("rm", "-y", "job")
    eventually(lambda: not [one for one in contrun.containers() if one["Labels"]["contrun.role"] == "setup"])


@pytest.mark.parametrize("user", ["root", "4321"])
def test_stacks_are_read(contrun, user):
    contrun.engine.load(images.PYTHON)
    contrun.write(
        "train.py", "import ctypes\ndef stuck():\n    print('in')\n    ctypes.CDLL(None).pause()\nstuck()"
    )
    run = contrun.up(image=images.PYTHON, network="none", code=".", command="python3 train.py", user=user)
    contrun.wait_for_log(run, "in")
    shown = contrun("stacks", run, "--native").stdout
    assert "stuck" in shown and "libffi" in shown, shown


def test_doctor_tells_what_holds(contrun):
    found = json.loads(contrun("doctor", "--json", "--timeout", "60s", code=None).stdout)
    found = {one["check"]: one for one in reversed(found["findings"])}
    rootless = not isinstance(contrun.engine, Remapped)
    assert ("Podman" in found["engine"]["message"]) == isinstance(contrun.engine, Podman)
    assert ("rootless" in found["engine"]["message"]) == rootless
    assert found["limits"]["level"] == "warning" or not rootless
    # Podman 4 insists on a bridge, which the rig gives it no means to make.
    assert found["trial"]["level"] == "ok" or "set `network`" in found["trial"]["fix"], found["trial"]
