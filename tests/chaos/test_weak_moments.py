"""Single faults at moments that random ones seldom hit."""

import pytest

from tests.chaos.ext4 import Ext4Disk
from tests.rig.images import PYTHON
from tests.rig.polling import eventually

IDLE = "echo begun; while [ ! -e go ]; do sleep 0.1; done"


@pytest.fixture
def disk(cleanup):
    return cleanup.enter_context(Ext4Disk())


@pytest.fixture
def on_ext4(disk, make_contrun):
    return make_contrun(home=disk.path / "state")


def fill_to_the_last_block(disk):
    def refuses_a_folder():
        disk.fill()
        try:
            (disk.path / "probe").mkdir()
        except OSError:
            return True
        (disk.path / "probe").rename(disk.path / f"probe-{len(list(disk.path.iterdir()))}")
        return False

    eventually(refuses_a_folder)


@pytest.mark.parametrize("flags", [(), ("--grace", "0s")])
def test_a_run_can_be_stopped_on_a_full_disk(on_ext4, disk, flags):
    run = on_ext4.up(command=IDLE)
    on_ext4.wait_for_log(run, "begun")
    fill_to_the_last_block(disk)
    on_ext4("stop", run, *flags)
    assert on_ext4.inspect(run)["state"] == "stopped"


def test_a_run_can_be_removed_to_free_a_full_disk(on_ext4, disk):
    run = on_ext4.up(command="true")
    on_ext4.wait(run)
    eventually(lambda: not on_ext4.processes())
    fill_to_the_last_block(disk)
    on_ext4("rm", "-y", run)
    assert on_ext4.json("ps", "-a", "--json") == []


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [False, True])
def test_saves_in_a_container_outlast_a_disk_too_full_for_a_commit(make_engine, disk, make_contrun, stopped):
    engine = make_engine()
    contrun = make_contrun(engine, home=disk.path / "state")
    command = f"[ -e /tmp/notes ] && exec cat /tmp/notes; echo kept | tee seen >/tmp/notes; {IDLE}"
    run = contrun.up(command=command, user="root", checkpoint={"commit": True, "every": "1h"})
    contrun.wait_for_log(run, "begun")
    fill_to_the_last_block(disk)
    engine.restart()
    contrun.wait_for(run, lambda record: any("no room to commit" in one for one in record["warnings"]))
    if stopped:
        contrun("stop", run)
    disk.free()
    if stopped:
        contrun("resume", run)
    assert contrun.wait(run)["warnings"] == []
    assert contrun.logs(run).split() == ["begun", "kept"]
    assert contrun.containers() == []


def hold_starts(engine, gate):
    """The engine runs its GPU hook in the middle of a start. Make it wait there until `gate` is removed."""
    hook = engine.folder / "bin/nvidia-container-runtime-hook"
    hook.write_text(
        f"#!/bin/sh\ncat >/dev/null\n[ -e {gate}.passed ] && exit\n"
        f": >{gate}.passed; : >{gate}\nwhile [ -e {gate} ]; do sleep 0.05; done\n"
    )


@pytest.mark.slow
def test_an_engine_killed_in_the_middle_of_a_start_fails_no_run(make_engine, make_contrun, nvml):
    engine = make_engine()
    contrun = make_contrun(engine)
    hold_starts(engine, gate := engine.folder / "gate")
    contrun.popen("up", contrun.spec(command="echo ran", gpus=1))
    eventually(gate.exists)
    engine.kill()
    gate.unlink()
    engine.start()
    contrun.wait("job")
    assert contrun.logs("job") == "ran\n"


def test_a_disk_that_fills_in_the_middle_of_a_start_fails_no_run(make_engine, disk, make_contrun, nvml):
    engine = make_engine()
    contrun = make_contrun(engine, home=disk.path / "state")
    hold_starts(engine, gate := engine.folder / "gate")
    contrun.popen("up", contrun.spec(command="true", gpus=1))
    eventually(gate.exists)
    fill_to_the_last_block(disk)
    gate.unlink()
    contrun.wait("job")


def test_a_helper_container_goes_even_if_its_owner_was_killed(contrun, engine):
    script = (
        "import time; from contrun.runtime import sidecar\n"
        f"with sidecar.created(None, {PYTHON!r}, ['true'], sidecar.labels({str(contrun.home)!r})) as made:\n"
        "    print(made, flush=True); time.sleep(600)"
    )
    killed, living = (contrun.spawn([contrun.python, "-c", script]) for _ in range(2))
    assert killed.stdout.readline()
    in_use = living.stdout.readline().decode().strip()
    killed.kill()
    killed.wait()
    contrun.wait(contrun.up(command="true"))
    eventually(lambda: [one["Id"] for one in contrun.containers()] == [in_use])


@pytest.mark.slow
@pytest.mark.parametrize("supervisor_too", [False, True])
def test_an_engine_killed_in_a_commit_leaves_no_job_paused(make_engine, make_contrun, supervisor_too):
    engine = make_engine(live_restore=not supervisor_too)
    contrun = make_contrun(engine)
    command = "head -c 100000000 /dev/zero >/data; until [ -e go ]; do date >>/notes; sleep 2; done"
    run = contrun.up(command=command, user="root", checkpoint={"commit": True, "every": "2s"})
    work, container = contrun.path(run), contrun.inspect(run)["attempts"][0]["container"]
    events = engine.client.api.events(filters={"container": container, "event": "pause"})
    next(events)
    if supervisor_too:
        engine.freeze()
        contrun.kill_processes()
    engine.kill()
    engine.start()
    (work / "go").touch()
    contrun.wait(run)


@pytest.mark.slow
def test_a_pause_that_the_engine_has_forgotten_is_ended_and_no_file_is_lost(make_engine, make_contrun):
    engine = make_engine(live_restore=True)
    contrun = make_contrun(engine)
    command = "[ -e /notes ] && exec cat /notes; echo kept >/notes; echo begun; sleep 600"
    run = contrun.up(command=command, user="root", checkpoint={"commit": True, "every": "1h"})
    contrun.wait_for_log(run, "begun")
    container = contrun.inspect(run)["attempts"][0]["container"]
    # What an engine leaves when it dies between a commit's pause and its own note of that.
    contrun.kill_processes()
    engine.client.api.pause(container)
    (contrun.home / "runs" / run / "attempts/1/committing").touch()
    engine.kill()
    record = engine.folder / "data/containers" / container / "config.v2.json"
    record.write_text(record.read_text().replace('"Paused":true', '"Paused":false'))
    engine.start()
    assert not engine.client.api.inspect_container(container)["State"]["Paused"]
    assert [one["cause"] for one in contrun.wait(run)["attempts"]] == ["engine_restart", "completed"]
    assert contrun.logs(run).split() == ["begun", "kept"]
