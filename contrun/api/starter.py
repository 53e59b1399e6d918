"""A first spec for a folder, from what the folder and the machine hold."""

import ast
import json
import os
import re
import shlex
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contrun.code.refusals import Mounts, Uncopyable, volumes_line
from contrun.code.select import select
from contrun.errors import ContrunError
from contrun.spec.calls import imported_modules
from contrun.spec.model import WORK, Code, Volume
from contrun.spec.scripts import script_text
from contrun.spec.values import clean_name

_ENTRIES = ("train.sh", "run.sh", "train.py", "main.py", "run.py", "train*.sh", "train*.py", "*/train.py")
_DATA = re.compile(r"(data|datasets?|corpus|corpora)([_-]\w+)?", re.IGNORECASE)
_TORCH_IMAGE = "pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime"
_PYTHON_IMAGE = "python:3.12"
_LIVE = "code: {path: ., live: true}  # the job works in this very folder"
_MORE = """
# resources: {memory: 16GB, time: 48h}
# Once the job can continue from its own saves, name their folder and it resumes after a fault:
# checkpoint: {paths: [checkpoints], every: 15m}
"""


@dataclass(frozen=True)
class Machine:
    docker: bool
    gpu: bool


def detect_machine() -> Machine:
    from contrun.gpu import probe
    from contrun.runtime.docker.engine import check_reachable, find_endpoint

    docker = False
    with suppress(ContrunError):
        check_reachable(find_endpoint())
        docker = True
    return Machine(docker, bool(probe.read(5).cards))


def starter_spec(folder: Path, name: str, machine: Machine, image: str | None = None) -> str:
    """The text of a spec that stands in `folder` and runs it."""
    sources = [*sorted(folder.glob("*.py"))[:50], *sorted(folder.glob("*/*.py"))[:50]]
    needs = "\n".join(script_text(str(file)) for file in (folder / "requirements.txt", *sources))
    entry = _entry(folder)
    kaldi = (folder / "path.sh").is_file() and (folder / "steps").exists()
    gpu = machine.gpu and (kaldi or bool(re.search(r"\b(torch|tensorflow|keras|jax|cupy|mxnet)", needs)))
    host = not image and (kaldi or not machine.docker)

    lines = [f"name: {clean_name(name)}"]
    if host:
        reason = "a Kaldi recipe uses the Kaldi around it" if kaldi else "no Docker engine answered"
        lines.append(f"runtime: host  # {reason}; the job gets your shell's environment")
    elif not image and (folder / "Dockerfile").is_file():
        lines.append("build: .")
    else:
        lines.append(f"image: {image or _image(needs, gpu, entry)}")
        if (folder / "requirements.txt").is_file():
            lines.append("setup: pip install -r requirements.txt  # runs once; the result is kept")
    lines.append(f"command: {_command(folder, entry, host)}")
    lines += [_LIVE] if kaldi and host else _code(folder)
    lines.append("gpus: 1" if gpu else "# gpus: 1")
    return "\n".join(lines) + "\n" + _MORE


def named(spec: str, name: str) -> str:
    """A template's text, with a name before its first key."""
    return re.sub(r"(?m)^(?=\w)", f"name: {clean_name(name)}\n", spec, count=1)


def write_new(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of the files, or none if one of them exists."""
    taken = [str(folder / name) for name in files if os.path.lexists(folder / name)]
    if taken:
        fix = "move it away, or name another file or folder: contrun init other.yaml"
        raise ContrunError(f"{', '.join(taken)} already exists, and init never overwrites", fix)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        mode = 0o777 if text.startswith("#!") else 0o666
        descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)


def _entry(folder: Path) -> Path | None:
    for pattern in _ENTRIES:
        if found := sorted(file for file in folder.glob(pattern) if file.is_file()):
            return found[0]
    scripts = [file for file in (*folder.glob("*.py"), *folder.glob("*.sh")) if file.name != "setup.py"]
    mains = [file for file in scripts if "__main__" in script_text(str(file))]
    return next((files[0] for files in (mains, scripts) if len(files) == 1), None)


def _command(folder: Path, entry: Path | None, host: bool) -> str:
    if entry is None:
        return "echo hello  # no script to run was found: put your command here"
    python = "python3" if host else "python"  # images always have `python`, and hosts often lack it
    if host and (folder / ".venv/bin/python").exists():
        python = shlex.quote(str(folder / ".venv/bin/python"))
    line = f"{'bash' if entry.suffix == '.sh' else python} {shlex.quote(str(entry.relative_to(folder)))}"
    return line if re.fullmatch(r"[\w ./-]+", line) else json.dumps(line, ensure_ascii=False)


def _image(needs: str, gpu: bool, entry: Path | None) -> str:
    python2 = entry is not None and entry.suffix == ".py" and _is_python2(entry)
    packages = {module.partition(".")[0] for module in imported_modules(needs)}
    packages.update(re.findall(r"(?m)^(torch|tensorflow)\b", needs))  # as requirements.txt names them
    pinned = re.search(r"(?im)^tensorflow(?:[-_]gpu)? *== *((\d+)\.(\d+))(\.\d+)?", needs)
    if pinned:
        version = pinned[1] + (pinned[4] or ".0")
        python3_tag = (int(pinned[2]), int(pinned[3])) < (2, 2) and not python2
    elif "torch" in packages and not python2:
        return _TORCH_IMAGE
    elif packages & {"tensorflow", "keras"}:
        first = re.search(r"\btf\.(Session|placeholder|contrib)\b", needs) and "compat.v1" not in needs
        version = "1.4.0" if python2 else "1.15.5" if first else "2.15.0"
        python3_tag = version == "1.15.5"
    else:
        return "python:2.7" if python2 else _PYTHON_IMAGE
    return f"tensorflow/tensorflow:{version}{'-gpu' * gpu}{'-py3' * python3_tag}"


def _is_python2(file: Path) -> bool:
    text = script_text(str(file))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return bool(re.search(r"(?m)^\s*(print +[^\s(=]|except \w+, \w+:)", text))
    return False


def _code(folder: Path) -> list[str]:
    mounts: Mounts = []
    for _ in range(3):  # a tree can be refused for its number of files, then its size, then its symlinks
        try:
            skipped = select(Code(str(folder)), volumes=[Volume(*mount) for mount in mounts]).skipped
        except Uncopyable as refusal:
            if not refusal.mounts:
                return refusal.in_place or [_LIVE]
            mounts += refusal.mounts
        except ContrunError:
            break
        else:
            # Data that git ignores is not copied, and the job will look for it.
            mounts += [(str(folder / path), f"{WORK}/{path}") for path in skipped if _DATA.fullmatch(path)]
            sources = {target: re.sub(f"^{re.escape(str(folder))}/", "./", path) for path, target in mounts}
            volumes = [volumes_line([(source, target) for target, source in sources.items()])]
            return [
                "code: .  # frozen at submission; `contrun path` shows the run's copy",
                *(volumes if mounts else []),
            ]
    return [_LIVE]
