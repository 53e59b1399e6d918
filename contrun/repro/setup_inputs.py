"""What a `setup` command depends on, as far as its text tells: files, folders and variables."""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contrun.repro.context import describe
from contrun.runtime import folders
from contrun.spec.model import WORK, Spec

_WORD = re.compile(r"[^\s;&|<>()'\"`=,\[\]]+")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_INSTALLER_SETTING = re.compile(r"(?:PIP|UV|CONDA|MAMBA|POETRY|CMAKE)_|TORCH_CUDA_ARCH_LIST|C(?:XX)?FLAGS")
_FOLLOWED = (".txt", ".in", ".pip", ".sh", ".bash", ".yml", ".yaml", "Makefile")
_FOLLOWED_SIZE = 1 << 20
_MOST_IN_A_VOLUME = 10_000

# Programs that read files which the command line doesn't name.
_IMPLIED = {
    "make": (".",),
    "setup.py": (".",),
    "poetry": ("pyproject.toml", "poetry.lock"),
    "uv": ("pyproject.toml", "uv.lock"),
    "pdm": ("pyproject.toml", "pdm.lock"),
    "pipenv": ("Pipfile", "Pipfile.lock"),
    "conda": ("environment.yml",),
    "mamba": ("environment.yml",),
    "npm": ("package.json", "package-lock.json"),
}


@dataclass
class Inputs:
    files: dict[str, object] = field(default_factory=dict)  # a path of the job's, and what it holds
    variables: set[str] = field(default_factory=set)

    def settings(self, env: Mapping[str, str]) -> dict[str, str]:
        """The part of `env` that can change what gets installed."""
        return {
            name: value
            for name, value in env.items()
            if name in self.variables or _INSTALLER_SETTING.match(name)
        }


def find_inputs(spec: Spec, code: Path | None, paths: Sequence[str] | None, workdir: str) -> Inputs:
    """Follow the command into the scripts and requirement files that it names.

    `paths` are the entries of `code` that count, or None if all do. A named folder counts whole.
    """
    inputs, seen = Inputs(), set()
    pending = [(spec.setup or "", workdir)]
    while pending:
        text, beside = pending.pop()
        text = re.sub(r"(?m)(?:^|\s)#.*", "", text)
        inputs.variables.update(_VARIABLE.findall(text))
        values = {**spec.env, "CONTRUN_WORK": WORK, "PWD": workdir}
        text = re.sub(r"\$\{?(\w+)\}?", _filler(values), text)
        for named in _paths_in(text, {beside, workdir}):
            for seen_as, path, in_code in _matches(spec, code, named):
                if seen_as in seen:
                    continue
                seen.add(seen_as)
                inputs.files[seen_as] = _in_code(code, path, paths) if code and in_code else _in_volume(path)
                if path.name.endswith(_FOLLOWED) and path.is_file() and path.stat().st_size < _FOLLOWED_SIZE:
                    pending.append((path.read_text(errors="replace"), posixpath.dirname(seen_as)))
    return inputs


def _paths_in(text: str, bases: set[str]) -> set[str]:
    """Every path that a word of the text could mean, from any folder that it may be run in."""
    words = []
    for command in re.split(r"[;&|\n()]", text.replace("\\\n", " ")):
        first, *rest = _WORD.findall(command) or [""]
        if first in ("cd", "pushd"):
            bases |= {
                posixpath.join(base, folder) for base in bases for folder in rest[:1] if len(bases) < 64
            }
            continue
        # A dot that starts a command reads a script, and doesn't mean the folder.
        words += rest if first == "." and rest else [first, *rest]
        programs = [first, *(word for word in rest if word == "setup.py")]
        words += [name for one in programs for name in _IMPLIED.get(posixpath.basename(one), ())]
    bare = filter(None, (re.sub(r"^(?:-[rcef](?=.)|file:(?://)?)", "", word) for word in words))
    return {posixpath.normpath(posixpath.join(base, word)) for word in bare for base in bases}


def _filler(values: Mapping[str, str]) -> Callable[[re.Match[str]], str]:
    return lambda match: values.get(match[1], match[0])


def _matches(spec: Spec, code: Path | None, pattern: str) -> Iterator[tuple[str, Path, bool]]:
    """What a path or glob of the job's means on the host, and whether that is in the code."""
    places = [(one.target, one.source, False) for one in spec.volumes if not one.named]
    places += [(WORK, str(code), True)] if code else []
    for target, source, in_code in sorted(places, key=lambda place: -len(place[0])):
        if pattern == target:
            yield target, Path(source), in_code
            return
        if pattern.startswith(f"{target}/") and "\0" not in pattern:
            for found in glob.glob(pattern[len(target) + 1 :], root_dir=source):
                yield f"{target}/{found}", Path(source, found), in_code
            return


def _in_code(code: Path, path: Path, paths: Sequence[str] | None) -> object:
    path = Path(os.path.realpath(path))
    if not path.is_dir():
        return describe(path)[1] if path.exists() else None
    code = Path(os.path.realpath(code))
    below = path.rglob("*") if paths is None else (code / one for one in paths)
    return sorted((str(one.relative_to(path)), describe(one)[1]) for one in below if one.is_relative_to(path))


def _in_volume(path: Path) -> object:
    """Sizes and times only, and not of everything: a volume may hold a whole data set."""
    found = []
    for one in (path, *(path.iterdir() if path.is_dir() else ())):
        if one.is_file():
            found.append((one.name, one.stat().st_size, one.stat().st_mtime_ns))
        if len(found) > _MOST_IN_A_VOLUME:
            return None
    return sorted(found)


def in_work(inputs: Inputs) -> list[str]:
    """The named files and folders that lie in the code, relative to it."""
    return [inside for path in inputs.files if (inside := folders.under_work(path))]
