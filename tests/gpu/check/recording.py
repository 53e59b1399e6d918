"""NVML's own answers to the probe's questions about one card, saved to a file and played back.

A file has a line of JSON for each reading, with the answers that differ from the line before.
"""

import ctypes
import json
from pathlib import Path
from types import SimpleNamespace

import pynvml

from contrun.base.records import from_data
from contrun.gpu import sampler
from contrun.gpu.cards import Reading

UUID = "GPU-00000000-0000-0000-0000-000000000000"  # in place of the card's own

_HANDLE = b"handle"
_TIMES = ("timestamp", "timeStamp", "latencyUsec")


def _question(name, arguments):
    """Handles and timestamps differ from one reading to the next, so they are no part of it."""
    return " ".join([name, *(str(one) for one in arguments if isinstance(one, int) and one < 1 << 32)])


def _plain(value):
    if isinstance(value, ctypes.Union):
        return {"uiVal": value.uiVal}
    if isinstance(value, ctypes.Structure):
        return {name: _plain(getattr(value, name)) for name, *_ in value._fields_ if name not in _TIMES}
    if isinstance(value, list | tuple | ctypes.Array):
        return list(map(_plain, value))
    return vars(value) if isinstance(value, pynvml.nvmlFriendlyObject) else value


def _structured(value):
    if isinstance(value, list):
        return list(map(_structured, value))
    return (
        SimpleNamespace(**{k: _structured(v) for k, v in value.items()}) if isinstance(value, dict) else value
    )


class _OneCard:
    """Stands where the binding does in the probe, for a machine with one card and no Xids."""

    def __init__(self, answer):
        self._answer = answer

    def __getattr__(self, name):
        found = getattr(pynvml, name)
        if not (name.startswith("nvml") and callable(found)):
            return found
        fixed = {"nvmlDeviceGetCount": 1, "nvmlDeviceGetHandleByIndex": _HANDLE, "nvmlDeviceGetUUID": UUID}
        fixed |= dict.fromkeys(("nvmlInit", "nvmlEventSetCreate"))
        return lambda *arguments: fixed[name] if name in fixed else self._answer(name, arguments)


class Recorder:
    def __init__(self, index):
        pynvml.nvmlInit()
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self._answers = {}
        sampler.nvml = _OneCard(self._ask)
        self._sampler = sampler.Sampler([], [])

    def _ask(self, name, arguments):
        question = _question(name, arguments)
        try:
            value = getattr(pynvml, name)(*(self._handle if one is _HANDLE else one for one in arguments))
        except pynvml.NVMLError as error:
            self._answers[question] = {"error": error.value}
            raise
        self._answers[question] = _plain(value)
        return value

    def read(self):
        self._sampler.sample(everything=True)
        return dict(self._answers)


def save(path: Path, readings):
    changes = (
        {question: answer for question, answer in now.items() if (question, answer) not in before.items()}
        for before, now in zip([{}, *readings], readings, strict=False)
    )
    path.write_text("".join(json.dumps(one) + "\n" for one in changes))


def replay(path: Path) -> list[Reading]:
    """What today's probe makes of a file. A question that was never put counts as unsupported."""
    answers = {}

    def answer(name, arguments):
        found = answers.get(_question(name, arguments), {"error": pynvml.NVML_ERROR_NOT_SUPPORTED})
        if isinstance(found, dict) and "error" in found:
            raise pynvml.NVMLError(found["error"])
        return _structured(found)

    sampler.nvml = _OneCard(answer)
    readings, probe = [], None
    for line in path.read_text().splitlines():
        answers.update(json.loads(line))
        probe = probe or sampler.Sampler([], [])
        readings.append(from_data(Reading, json.loads(json.dumps(probe.sample(everything=True)))))
    return readings
