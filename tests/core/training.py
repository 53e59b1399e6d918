"""Specs for trainer.py, and the check that a run of it ended as an undisturbed one would."""

from pathlib import Path

from tests.core import trainer


def trainer_keys(contrun, **env):
    contrun.write("train.py", Path(trainer.__file__).read_bytes())
    return {
        "command": "python3 train.py",
        "code": ".",
        "env": {name: str(value) for name, value in env.items()},
        "checkpoint": {"paths": ["exp"], "every": "1s"},
        "resume": {"delay": "100ms"},
    }


def assert_undisturbed(contrun, run, steps=40, seed="0"):
    record = contrun.wait(run)
    assert contrun.logs(run).endswith(f"weights {trainer.weights_after(steps, seed)}\n")
    return record


def causes(record):
    return [attempt["cause"] for attempt in record["attempts"]]
