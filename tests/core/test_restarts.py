"""Runs go on through restarts of the engine and of the machine."""

import shlex
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest

from contrun.store.home import Home
from contrun.watch.metrics.recorder import read_samples
from tests.core.training import assert_undisturbed, causes, trainer_keys
from tests.rig import images
from tests.rig.polling import eventually
from tests.rig.system import program

pytestmark = pytest.mark.slow


@pytest.fixture
def own(make_engine, make_contrun):
    return lambda user=None, **options: make_contrun(make_engine(**options).load(images.PYTHON), user=user)


def held(contrun, **keys):
    run = contrun.up(**trainer_keys(contrun, HOLD=22) | keys)
    contrun.wait_for_log(run, "holding")
    return run


def test_an_engine_that_freezes_lets_a_stop_through_and_one_that_restarts_has_the_job_resumed(own):
    contrun = own()
    run = held(contrun)
    with contrun.engine.frozen():
        contrun("stop", run, "--no-wait")
        contrun.wait_for_log(run, "saved on TERM")
    assert contrun.wait(run, code=None)["state"] == "stopped"

    for interrupt in (contrun.engine.stop, contrun.engine.kill):
        run = held(contrun, command="python3 train.py | tee -a log")
        interrupt()
        assert contrun.inspect(run)["state"] == "running"
        contrun.engine.start()
        assert causes(assert_undisturbed(contrun, run)) == ["engine_restart", "completed"]
        assert "saved on TERM\nfrom 22" in contrun.logs(run)  # it exited with 0, and is resumed all the same
        assert contrun.containers() == []


def test_with_live_restore_the_job_goes_on_and_may_end_while_the_engine_is_down(own):
    contrun = own(live_restore=True)
    run = held(contrun)
    contrun.engine.restart()
    contrun.engine.stop()
    (contrun.path(run) / "go").touch()
    contrun.wait_for_log(run, "weights")
    contrun.wait_for(run, lambda record: "Docker engine" in record["reason"] + " ".join(record["warnings"]))
    contrun.engine.start()
    assert causes(assert_undisturbed(contrun, run)) == ["completed"]
    assert contrun.containers() == []


@pytest.mark.parametrize("action", ["stop", "kill", "remove"])
def test_a_container_that_someone_ends_by_hand_is_not_restarted(contrun, action):
    run = held(contrun)
    container = contrun.engine.client.containers.get(contrun.inspect(run)["attempts"][0]["container"])
    getattr(container, action)(**({"force": True} if action == "remove" else {}))
    record = contrun.wait(run, code=None)
    assert (record["state"], causes(record)) == ("stopped", ["stopped"])


def reboot(contrun, run):
    """Kill everything, and leave the tails that a power cut leaves. Returns a prefix for the new boot."""
    contrun.kill_processes()
    for container in contrun.containers():
        contrun.engine.client.api.kill(container["Id"])
    host_job = [
        one
        for one in psutil.process_iter(["environ"])
        if (one.info["environ"] or {}).get("CONTRUN_RUN") == run
    ]
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in host_job:
            with suppress(psutil.NoSuchProcess):
                action(process)
    folder = contrun.home / "runs" / run
    torn = [
        *folder.glob("journal/*"),
        *folder.glob("attempts/1/output.log"),
        *folder.glob("attempts/1/times"),
    ]
    for path in (*torn, *(path for path in folder.glob("samples/*") if path.is_file())):
        with path.open("ab") as file:
            file.write(b'{"event": "sta' * (path.suffix == ".jsonl") + b"\0" * 3001)
    (folder / "live.json").write_bytes(b"\0" * 80)
    boot_id = contrun.root / f"boot-{uuid.uuid4()}"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    script = f'mount --bind {boot_id} /proc/sys/kernel/random/boot_id && exec "$@"'
    return ["unshare", "--mount", "--propagation=slave", "sh", "-c", script, "sh"]


def in_new_boot(contrun, prefix):
    argv = contrun.argv
    contrun.argv = lambda *args: [*prefix, *argv(*args)]


def test_the_next_command_after_a_reboot_resumes_the_run_and_the_queue(any_contrun, nvml):
    contrun = any_contrun
    contrun.env |= nvml.env
    nvml.reset(1, power=349)
    run = held(contrun, gpus=1)
    waiting = contrun.up(name="waiting", command="echo my turn", gpus=1)
    eventually(lambda: any(one.gpus for one in read_samples(Home(contrun.home).run(run))), "a sample")
    in_new_boot(contrun, reboot(contrun, run))
    assert causes(assert_undisturbed(contrun, run)) == ["host_restart", "completed"]
    assert "holding\nfrom 20" in contrun.logs(run)
    text = contrun("why", run).stdout
    assert "before the machine went down (attempt 1)" in text and "349W" in text
    contrun.wait(waiting)
    assert contrun.containers() == []


def test_a_job_that_ended_just_before_the_reboot_is_not_run_again(host_contrun):
    run = held(host_contrun)
    work = host_contrun.path(run)
    host_contrun.kill_processes()
    (work / "go").touch()
    eventually(lambda: (work.parent / "attempts/1/control/exit").read_text().startswith("0"))
    in_new_boot(host_contrun, reboot(host_contrun, run))
    assert causes(assert_undisturbed(host_contrun, run)) == ["completed"]


def test_boot_enable_adds_a_cron_line_that_resumes_runs(make_contrun, users, cleanup):
    crontab, user = program("crontab", "cron"), users[0]
    contrun = make_contrun(user=user)
    cleanup.callback(subprocess.run, [crontab, "-u", user.name, "-r"], capture_output=True)
    subprocess.run([crontab, "-u", user.name, "-"], input="@daily echo mine\n", text=True, check=True)

    def lines():
        return subprocess.check_output([crontab, "-u", user.name, "-l"], text=True).splitlines()

    assert "first contrun command" in contrun("boot").stderr
    for _ in range(2):
        assert "crontab" in contrun("boot", "enable").stderr
    mine, added = lines()
    assert (mine, added.split()[0]) == ("@daily echo mine", "@reboot")

    run = held(contrun)
    as_user = ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--init-groups"]
    prefix = reboot(contrun, run)
    as_cron = {"HOME": str(user.home), "PATH": "/usr/bin:/bin"}
    subprocess.run(
        [*prefix, *as_user, "sh", "-c", added.partition(" ")[2]], env=as_cron, cwd=user.home, check=True
    )
    log = contrun.home / "runs" / run / "attempts/2/output.log"
    eventually(
        lambda: log.exists() and "weights" in log.read_text(), f"{shlex.quote(added)} to resume the run"
    )
    eventually(lambda: not contrun.processes())

    contrun("boot", "disable")
    assert lines() == [mine]
