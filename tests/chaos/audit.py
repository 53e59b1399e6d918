"""The invariants, checked against what the trainers, the engine and the kernel saw."""

import hashlib
import json
import os
import re
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import psutil

from contrun.checkpoint.capture import backup
from contrun.checkpoint.container import container_files
from contrun.store import events
from tests.chaos import trainer as program
from tests.chaos.scene import CARDS, WATCHDOG_PATIENCE
from tests.rig.polling import PATIENCE, eventually

ENGINE_DOWN = ("engine killed", "engine restarted")
ENGINE_AWAY = (*ENGINE_DOWN, "engine frozen")
_IN_THE_PIPE = 5  # seconds that a line may take from the job to the log, on a loaded machine
_UNNOTICED = 60  # seconds for which contrun may still act on a fault that is over


def expect(scene, rule, check, what, timeout=PATIENCE):
    try:
        eventually(lambda: scene.over.is_set() or check(), what, timeout, 0.2)
    except AssertionError as error:
        scene.violated(rule, str(error))


@contextmanager
def jobs_go_on(scene):
    """On leaving, each job that nobody touched has printed more or ended. A commit may pause its job."""
    jobs = [(*one, len(one[0].notes(one[1], "said"))) for one in scene.jobs() if not one[0].commit]
    yield
    for trainer, number, process, before in jobs:

        def moved(trainer=trainer, number=number, process=process, before=before):
            touched = scene.disturbed(("job frozen", "job hung"), 0)
            return (
                len(trainer.notes(number, "said")) > before
                or any(one.target == (trainer.run, number) for one in touched)
                or not _runs(process)
            )

        expect(scene, "jobs go on", moved, f"attempt {number} of {trainer.run} to print")


def _runs(process, stopped_too=True):
    with suppress(psutil.NoSuchProcess):
        status = process.status()
        return process.is_running() and status != "zombie" and (stopped_too or status != "stopped")
    return False


def strangers(scene):
    """The caller has the engine to itself."""
    if not _runs(scene.stranger, stopped_too=False):
        scene.violated("strangers", "the stranger's process was signalled")
    if not _runs(scene.strangers_init, stopped_too=False):
        scene.violated("strangers", "the stranger's container was stopped")


def secrets(scene):
    """The launcher's hand-over file may hold the secret, privately, until its job has started."""
    secret = scene.secret.encode()
    started = {
        f"runs/{one.run}/attempts/{path.name}/control/secrets"
        for one in scene.trainers
        for path in one.ledger.iterdir()
    }
    for top in (scene.contrun.home, scene.contrun.locks, scene.contrun.root / "user"):
        for path in (Path(parent, name) for parent, _, names in os.walk(top) for name in names):
            with suppress(OSError):
                if path.is_file() and secret in path.read_bytes():
                    shown = str(path.relative_to(top))
                    own = "private.json" in path.name and path.stat().st_mode & 0o077 == 0
                    if not own and ("secrets" not in path.name or shown in started):
                        scene.violated("secrets", f"{shown} holds the secret")
    # What `docker inspect` shows, read where the engine keeps it, so that it works while it is frozen.
    data = scene.engine.folder / "data"
    for path in (*data.glob("containers/*/*.json"), *data.glob("image/*/imagedb/content/sha256/*")):
        with suppress(OSError):
            if secret in path.read_bytes():
                scene.violated("secrets", f"the engine's {path.relative_to(data)} holds the secret")
    for pid in psutil.pids():
        with suppress(OSError):
            if secret in Path(f"/proc/{pid}/cmdline").read_bytes():
                scene.violated("secrets", "a command line holds the secret")


def checkpoint(scene, trainer, entry):
    """Restore it, and return False if a broken engine calls for another try."""
    folder = scene.contrun.project / f"restored-{os.urandom(4).hex()}"

    def listed():
        return (info := scene.info(trainer)) and entry.id in [one.id for one in info.checkpoints]

    def excused(began):
        return not listed() or (trainer.commit and scene.disturbed(ENGINE_AWAY, began))

    began = time.time()
    words = ("restore", trainer.run, entry.id, "--to", folder)
    if scene.command(*words, excused=excused, timeout=180, rule="checkpoints") is None:
        return not (listed() and excused(began))
    saves = sorted(folder.rglob("/".join(trainer.saves.split("/")[-2:])))
    name = f"{entry.id} of {trainer.run}"
    if not saves and not trainer.commit and not trainer.neighbour:
        scene.violated("checkpoints", f"{name} holds no save")
    for path in saves:
        try:
            step, weights = program.load(path)
            assert weights == program.weights_after(step, trainer.name), "wrong weights"
        except Exception as error:
            scene.violated("checkpoints", f"{path.name} in {name} is damaged: {error!r}")
    shutil.rmtree(folder)
    scene.count("checkpoints restored")
    return True


def finished_run(scene, trainer):
    """All that can be said of a run once it is over, but for its checkpoints."""
    attempts = scene.home.run(trainer.run).state().attempts
    unknown = {path.name for path in trainer.ledger.glob("[0-9]*")} - {str(one.number) for one in attempts}
    if unknown:
        scene.violated("one start", f"{trainer.run} ran attempts {sorted(unknown)}, which it doesn't list")
    saved = 0
    for attempt in attempts:
        name, number = f"attempt {attempt.number} of {trainer.run}", attempt.number
        _witness(scene, trainer, attempt, name)
        _output(scene, trainer, number, name)
        _cause(scene, trainer, attempt, name)
        for _, step in trainer.notes(number, "from"):
            # Only a rollback to a checkpoint, which the attempt then names, may lose a save.
            if int(step) < saved and (trainer.commit or attempt.resumed_from in (None, "live")):
                scene.violated("saves are kept", f"{name} began at step {step}, though {saved} was saved")
            saved = int(step)
        saved = max([saved, *(int(step) for _, step in trainer.notes(number, "saved"))])
        scene.count(f"attempts: {attempt.outcome and attempt.outcome.cause}")
    weights = [text for _, text in trainer.notes(len(attempts), "weights")]
    if weights != [program.weights_after(trainer.steps, trainer.name)]:
        scene.violated("final weights", f"{trainer.run} ended with {weights or 'its work not done'}")
    tracebacks(scene, scene.home.run(trainer.run).path / "supervisor.log")


def neighbour(scene, trainer):
    """Each save that the neighbour finished is where it put it."""
    if trainer.neighbour is None:
        return
    (trainer.ledger / ".done").touch()
    out, err = trainer.neighbour.communicate(timeout=PATIENCE)
    if trainer.neighbour.returncode:
        scene.violated("neighbours", f"the neighbour of {trainer.run} died: {err.decode()[-300:]}")
    for digest, path in (line.split(" ", 1) for line in out.decode().splitlines()):
        if not os.path.exists(path) or hashlib.sha256(Path(path).read_bytes()).hexdigest() != digest:
            scene.violated("neighbours", f"{path} is gone, or has changed")
        scene.count("neighbours' files checked")


def keepsakes(scene, trainer):
    """What each attempt left outside its checkpoints still exists. False calls for another try."""
    run = scene.home.run(trainer.run)
    state = run.state()
    ran = [one.number for one in state.attempts if one.started]
    lacking = any(one.key == "backup" for one in state.every(events.Warned))
    for attempt in state.attempts:
        for text, path in (note.split(" ", 1) for _, note in trainer.notes(attempt.number, "left")):
            if path.startswith("/"):
                places = [container_files.folder_of(run, attempt.number) / path[1:]]
            elif attempt.number in (*ran[:1], *ran[-4:]) and not lacking:  # those that retention keeps
                places = [run.work / path, backup.folder_of(run, attempt.number) / "files/job" / path]
            else:
                continue
            found = b"".join(one.read_bytes() for one in places if one.exists())
            if attempt.kept and path.startswith("/") and not found:
                try:
                    found = b"".join(scene.engine.client.api.get_archive(attempt.container, path)[0])
                except docker.errors.NotFound:
                    pass
                except (OSError, docker.errors.APIError):
                    return False
            if text.encode() not in found:
                scene.violated(
                    "files are kept", f"{path} of attempt {attempt.number} of {trainer.run} is gone"
                )
            scene.count("files checked outside checkpoints")
    return True


def _witness(scene, trainer, attempt, name):
    starts = [text for _, text in trainer.notes(attempt.number, "started")]
    if len(starts) > 1:
        scene.violated("one start", f"{name} was started {len(starts)} times")
    if set(starts) - {hashlib.sha256(scene.secret.encode()).hexdigest()}:
        scene.violated("secrets", f"{name} was given a wrong secret")
    for _, path in trainer.notes(attempt.number, "overlap"):
        rule = "one live attempt" if path == str(trainer.ledger) else "one job a card"
        scene.violated(rule, f"{name} found {os.path.basename(path)} in use")
    cards = {uuid for _, uuid in trainer.notes(attempt.number, "card")}
    if scene.nvml.uuids[CARDS] in cards:
        scene.violated("strangers", f"{name} was given the stranger's card")
    if trainer.notes(attempt.number, "from") and (cards != set(attempt.gpus) or len(cards) != trainer.gpus):
        scene.violated("one job a card", f"{name} saw {cards}, and was granted {attempt.gpus}")


def _output(scene, trainer, number, name):
    path = scene.home.run(trainer.run).attempt_folder(number) / "output.log"
    log, at, before = path.read_text() if path.exists() else "", 0, 0
    for when, line in trainer.notes(number, "said"):
        found = log.find(f"{line}\n", at)
        if found >= 0:
            at = found + len(line)
        elif not scene.disturbed(("disk full",), before or when, when + _IN_THE_PIPE):
            scene.violated("no output lost", f"the log of {name} lacks {line[:30]!r}")
            return
        before = when
        scene.count("lines checked")


def _cause(scene, trainer, attempt, name):
    """Each end must be owed to a fault of the job or the machine. One of contrun's own explains none."""
    allowed = {"completed"}
    for one in scene.disturbances:
        own = one.target == (trainer.run, attempt.number)
        during = one.began <= (attempt.decided or time.time()) and one.ended + _UNNOTICED >= attempt.created
        if own and one.kind == "job killed":
            allowed.add("error")
        elif own and (one.kind == "job hung" or one.ended - one.began > 5 * WATCHDOG_PATIENCE):
            allowed.add("hang")
        elif during and one.kind in ENGINE_DOWN and trainer.runtime == "docker":
            allowed.add("engine_restart")
        elif during and one.kind.startswith("card") and one.target in attempt.gpus:
            allowed.add("gpu_fault")
        elif during and one.kind == "disk full" and one.ended >= attempt.created:
            # The job's own words about the disk are lost with the rest of its output.
            allowed |= {"disk_full", *(["error"] if attempt.exit_code == 1 else [])}
        elif during and one.kind == "run stopped" and one.target == trainer.run:
            allowed.add("stopped")
    outcome = attempt.outcome
    if outcome is None or outcome.cause not in allowed:
        said = f"{outcome.cause} ({outcome.summary})" if outcome else "no cause"
        scene.violated("every end has its fault", f"{name} ended with {said}; faults allow {sorted(allowed)}")


def tracebacks(scene, log):
    with suppress(FileNotFoundError):
        for found in re.findall(r"^Traceback \(most.*\n((?: .*\n)+.*)", log.read_text(), re.MULTILINE):
            places = re.findall(r'contrun/(\S+)", line (\d+)', found)[-3:]
            where = " > ".join(":".join(one) for one in places)
            scene.violated("no crash", f"{log.name}: {where}: {found.splitlines()[-1][:300]}")


def nothing_left(scene):
    """After the last run has been removed."""
    contrun, api = scene.contrun, scene.engine.client.api

    def clean():
        left = [" ".join(one.cmdline()) for one in contrun.processes() if one.is_running()]
        left += [f"the job of {trainer.name}" for trainer, _, _ in scene.jobs()]
        left += [f"container {one['Labels']} ({one['State']})" for one in contrun.containers()]
        labelled = api.images(filters={"label": f"contrun.home={contrun.home}"})
        left += [f"image {one['RepoTags']}" for one in labelled]
        left += [str(path) for name in ("runs", "active") for path in (contrun.home / name).iterdir()]
        assert not left, left
        return True

    def settled():
        with suppress(psutil.Error, docker.errors.APIError):
            return clean()
        return False

    expect(scene, "nothing left", settled, "contrun to clear up")
    for card in json.loads(scene.command("gpus", "--json") or "[]"):
        if any(holder["run"] for holder in card["holders"]):
            scene.violated("nothing left", f"{card['uuid']} is still leased: {card['holders']}")
    tracebacks(scene, scene.home.host_folder / "dispatcher.log")
    strangers(scene)
    secrets(scene)
