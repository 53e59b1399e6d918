"""The faults. Each breaks one thing, waits, and mends it. One that finds no target returns False."""

import fcntl
import os
import signal
import time
from contextlib import suppress

import psutil

from contrun.scheduler.local.spawn import dispatcher
from tests.chaos import audit
from tests.chaos.scene import CARDS


def _pick(dice, options, aimed=None):
    """`aimed` is the trainer whose run has just taken a step. Options start with their trainer."""
    options = [one for one in options if one[0] is aimed] or options
    return dice.choice(options) if options else None


def _send(process, number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def _hold(scene, dice, longest=6):
    """Leave a fault of contrun's own in place for a while. The jobs must not notice."""
    with audit.jobs_go_on(scene):
        time.sleep(dice.uniform(0.3, longest))


def _freeze(scene, dice, kind, process, target=None):
    with scene.alone(process.pid) as ours:
        if ours:
            with scene.disturbing(kind, target):
                _send(process, signal.SIGSTOP)
                try:
                    time.sleep(dice.uniform(0.3, 8)) if kind == "job frozen" else _hold(scene, dice, 8)
                finally:
                    _send(process, signal.SIGCONT)
        return ours


def _job(scene, dice, aimed):
    hung = {one.target for one in scene.disturbed(("job hung",), 0)}  # those are left to the watchdog
    ready = [one for one in scene.jobs() if one[0].notes(one[1], "started")]
    ready = [one for one in ready if (one[0].run, one[1]) not in hung]
    found = _pick(dice, ready, aimed)
    return (found[2], (found[0].run, found[1])) if found else (None, None)


def _signal_job(scene, dice, aimed, kind, number):
    process, target = _job(scene, dice, aimed)
    if process:
        with scene.disturbing(kind, target):
            _send(process, number)
    return bool(process)


def kill_job(scene, dice, aimed):
    return _signal_job(scene, dice, aimed, "job killed", signal.SIGKILL)


def hang_job(scene, dice, aimed):
    return _signal_job(scene, dice, aimed, "job hung", signal.SIGUSR1)


def freeze_job(scene, dice, aimed):
    process, target = _job(scene, dice, aimed)
    return bool(process) and _freeze(scene, dice, "job frozen", process, target)


def _supervisor(scene, dice, aimed):
    found = _pick(
        dice, [(one, info.supervisor_pid) for one, info in scene.active() if info.supervisor_pid], aimed
    )
    with suppress(psutil.NoSuchProcess):
        if found and (process := psutil.Process(found[1])).uids().real == scene.user.uid:
            return process, found[0].run
    return None, None


def _dispatcher(scene):
    with suppress(psutil.NoSuchProcess):
        return (found := dispatcher(scene.home)) and psutil.Process(found.pid)
    return None


def _kill(scene, kind, process, target=None):
    if process:
        with scene.disturbing(kind, target):
            _send(process, signal.SIGKILL)
    return bool(process)


def kill_supervisor(scene, dice, aimed):
    return _kill(scene, "supervisor killed", *_supervisor(scene, dice, aimed))


def freeze_supervisor(scene, dice, aimed):
    process, run = _supervisor(scene, dice, aimed)
    return bool(process) and _freeze(scene, dice, "supervisor frozen", process, run)


def kill_dispatcher(scene, dice, aimed):
    return _kill(scene, "dispatcher killed", _dispatcher(scene))


def freeze_dispatcher(scene, dice, aimed):
    process = _dispatcher(scene)
    return bool(process) and _freeze(scene, dice, "dispatcher frozen", process)


def kill_everything(scene, dice, aimed):
    """Nothing is left to revive the rest, until the user's next command."""
    with scene.disturbing("all of contrun killed"):
        for process in scene.contrun.processes():
            _send(process, signal.SIGKILL)
        _hold(scene, dice, 3)
        scene.command("ps")
    return True


def _end_engine(scene, dice, kind, end):
    with scene.alone("engine") as ours:
        if ours:
            audit.strangers(scene)
            with scene.disturbing(kind):
                end()
                time.sleep(dice.uniform(0, 2))
                scene.engine.start()
                # Containers that outlived a killed engine are told to stop when the next one starts.
                scene.start_strangers_container()
        return ours


def kill_engine(scene, dice, aimed):
    return _end_engine(scene, dice, "engine killed", scene.engine.kill)


def restart_engine(scene, dice, aimed):
    return _end_engine(scene, dice, "engine restarted", scene.engine.stop)


def freeze_engine(scene, dice, aimed):
    with scene.alone("engine") as ours:
        if ours:
            with scene.disturbing("engine frozen"), scene.engine.frozen():
                # Now and then it outlasts the deadline of contrun's calls.
                _hold(scene, dice, 45 if scene.long and dice.random() < 0.15 else 4)
                found = _pick(dice, scene.active(), aimed)
                about = [[word, found[0].run] for word in ("inspect", "logs", "why", "checkpoints") if found]
                words = dice.choice([["ps"], ["gpus"], *about])
                scene.command(*words, excused=lambda _: found and not scene.info(found[0]))
        return ours


def stall_reader(scene, dice, aimed):
    """`logs -f` into a pipe of one page that nobody reads."""
    found = _pick(dice, scene.active(), aimed)
    if not found:
        return False
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    reader = scene.contrun.popen("logs", "-f", found[0].run, stdout=writing, stderr=writing)
    try:
        with scene.disturbing("reader stalled", found[0].run):
            time.sleep(3)
            _hold(scene, dice)
    finally:
        reader.kill()
        reader.wait()
        os.close(reading)
        os.close(writing)
    return True


def _break_card(scene, dice, aimed, kind, how):
    found = _pick(dice, [(one, uuid) for one, info in scene.active() for uuid in info.gpus], aimed)
    uuid = found[1] if found else scene.nvml.uuids[dice.randrange(CARDS)]
    with scene.alone(uuid) as ours:
        if ours:
            with scene.disturbing(kind, uuid):
                with scene.mutex:
                    how(uuid)
                time.sleep(dice.uniform(1, 8))
                with scene.mutex:
                    scene.nvml.mend(uuid)
        return ours


def lose_card(scene, dice, aimed):
    return _break_card(scene, dice, aimed, "card lost", scene.nvml.lose)


def silence_card(scene, dice, aimed):
    return _break_card(scene, dice, aimed, "card silent", scene.nvml.hang)


def fill_disk(scene, dice, aimed):
    with scene.alone("disk") as ours:
        if ours:
            with scene.disturbing("disk full"):
                try:
                    # Rotation and removal keep freeing a little, which a runaway writer would take too.
                    until = time.monotonic() + dice.uniform(1, 7)
                    while time.monotonic() < until:
                        scene.disk.fill()
                        time.sleep(0.2)
                finally:
                    scene.disk.free()
        return ours


def stop_run(scene, dice, aimed):
    """The user stops a run, which must work whatever else is broken. The caretaker resumes it."""
    found = _pick(dice, scene.active(), aimed)
    if not found:
        return False
    trainer = found[0]
    with scene.alone(trainer.name) as ours:
        if ours:
            with scene.disturbing("run stopped", trainer.run):
                if scene.command("stop", "--no-wait", trainer.run) is not None:
                    audit.expect(
                        scene,
                        "stops work",
                        lambda: scene.info(trainer).finished,
                        f"{trainer.run} to stop",
                        400,
                    )
        return ours


FAULTS = {
    kill_job: 7,
    freeze_job: 5,
    hang_job: 2,
    kill_supervisor: 24,
    freeze_supervisor: 9,
    kill_dispatcher: 9,
    freeze_dispatcher: 5,
    kill_everything: 3,
    kill_engine: 2,
    restart_engine: 2,
    freeze_engine: 5,
    stall_reader: 4,
    lose_card: 4,
    silence_card: 2,
    fill_disk: 5,
    stop_run: 2,
}
"""With their weights."""
