"""Jobs that the test writes the files for, so that it decides what is saved and when."""

from tests.checkpoint.saves import read
from tests.rig.polling import eventually

# It reports what it was given, and ends when the test writes an exit code for this attempt.
OBEDIENT = """
mkdir -p exp; echo "attempt $CONTRUN_ATTEMPT from ${CONTRUN_RESUME_FROM##*/}."
until [ -s "exit-$CONTRUN_ATTEMPT" ]; do sleep 0.1; done
. "./exit-$CONTRUN_ATTEMPT"
"""
UNLOADABLE = (
    "echo 'RuntimeError: PytorchStreamReader failed reading zip archive: "
    "failed finding central directory'; exit 1"
)


def start(contrun, checkpoint=None, **keys):
    """A run of OBEDIENT, and its `exp` folder."""
    usual = {"command": OBEDIENT, "resume": {"delay": "0s"}, "watchdog": "off", "stop": {"grace": "1s"}}
    run = contrun.up(checkpoint={"paths": ["exp"], "every": "1s", **(checkpoint or {})}, **usual | keys)
    contrun.wait_for_log(run, "attempt 1")
    return run, contrun.path(run) / "exp"


def end(exp, attempt, script="exit 1"):
    (exp.parent / "script").write_text(script)
    (exp.parent / "script").rename(exp.parent / f"exit-{attempt}")


def take(contrun, run):
    return contrun("checkpoint", run).stdout.strip()


def listed(contrun, run):
    return {one["id"]: one for one in contrun.json("checkpoints", run, "--json")}


def restored(contrun, run, checkpoint):
    folder = contrun.project / f"restored-{len(list(contrun.project.iterdir()))}"
    contrun("restore", run, checkpoint, "--to", folder)
    return read(folder)


def set_aside(exp):
    """By path under `exp`, the files that restores have moved."""
    return {name.partition("/exp/")[2]: data for name, data in read(exp.parent / ".contrun-aside").items()}


def warned(contrun, run, text):
    def found():
        warnings = contrun.inspect(run)["warnings"]
        assert any(text in one for one in warnings), warnings
        return next(one for one in warnings if text in one)

    return eventually(found, f"a warning about {text}", interval=0.3)
