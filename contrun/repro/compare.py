"""What differs between two runs' records."""

import difflib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from contrun.base.records import from_data
from contrun.code.trees import contents
from contrun.repro.record import RunRecord, record_of
from contrun.runtime.docker.images.build_context import DOCKERFILE, describe
from contrun.runtime.docker.images.recorded_image import kept_build
from contrun.runtime.surroundings import Surroundings
from contrun.spec.model import Spec
from contrun.store.durable import read_untrusted
from contrun.store.run import Run

_LONGEST_TEXT = 1 << 20
_UNKNOWN = "(not recorded)"

Facts = Mapping[str, str | None]


@dataclass(frozen=True)
class Difference:
    section: str  # spec, variables, code, build, image, packages, machine or result
    key: str
    a: str | None  # None where that run has no such thing
    b: str | None
    patch: str = ""  # for a text file of the code, or of the build's context


def between(section: str, a: Facts, b: Facts) -> list[Difference]:
    return [
        Difference(section, key, a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)
    ]


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """A spec's keys as `--set` names them."""
    flat: dict[str, str] = {}
    for key, value in document.items():
        if key == "matrix" and not prefix:
            flat |= {f"env.{name}": values[0] for name, values in value.items()}
        elif isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = (
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            )
    return flat


def machine(found: Surroundings) -> Facts:
    """Cards count by model, as two of one model give the same results."""
    cards = ", ".join(sorted(card.name for card in found.gpus or ()))
    return {
        "host": found.host,
        "processor": found.processor,
        "kernel": found.kernel,
        "GPUs": cards or None,
        "driver": found.driver,
        "engine": found.engine,
        "contrun": found.contrun,
    }


def packages(found: Surroundings) -> Facts:
    """Those of the first Python go by their plain names, and any other's after its path."""
    facts = {}
    for index, python in enumerate(found.pythons or ()):
        prefix = f"{python.executable}: " if index else ""
        facts[f"{prefix}Python"] = python.version
        facts |= {f"{prefix}{name}": version for name, version in python.packages.items()}
    return facts


def of_surroundings(a: Surroundings, b: Surroundings) -> list[Difference]:
    known = [one.pythons is not None for one in (a, b)]
    if all(known):
        found = between("packages", packages(a), packages(b))
    else:
        found = between("packages", *({"list": "recorded" if one else _UNKNOWN} for one in known))
    if a.host and b.host:
        return found + between("machine", machine(a), machine(b))
    return found + between("machine", *({"host": one.host or _UNKNOWN} for one in (a, b)))


def _image(a: RunRecord, b: RunRecord) -> list[Difference]:
    if a.image and b.image and a.image.same_as(b.image):
        return []

    def facts(record: RunRecord) -> Facts:
        if record.image is None:
            return {}
        digest = next(iter(record.image.digests or record.image.base_digests), None)
        return {"id": record.image.id[:19], "digest": digest, "CUDA": record.image_cuda}

    return between("image", facts(a), facts(b))


def _code(runs: tuple[Run, Run], records: tuple[RunRecord, RunRecord]) -> list[Difference]:
    a, b = (record.code or {} for record in records)
    found = between("code", *({"commit": one.get("commit")} for one in (a, b)))
    old, new = (run.frozen_code() for run in runs)
    if old and new and old.is_dir() and new.is_dir():
        return found + ([] if a.get("hash") == b.get("hash") else list(_files("code", old, new)))
    if a.get("patch", "") != b.get("patch", ""):
        changes = (", ".join(one.get("changes", ())) or None for one in (a, b))
        patch = _patch("uncommitted", a.get("patch", ""), b.get("patch", ""))
        found.append(Difference("code", "uncommitted", next(changes), next(changes), patch))
    return found + between("code", *({"copy": one.get("hash", "")[:12] or None} for one in (a, b)))


def _build(runs: tuple[Run, Run], code: list[Difference], same_image: bool) -> list[Difference]:
    builds = [from_data(Spec, run.record.spec).build for run in runs]
    if not all(builds):
        return []
    old, new = (build and kept_build(run, build) for run, build in zip(runs, builds, strict=True))
    if not old or not new:
        before, after = ("recorded" if one else _UNKNOWN for one in (old, new))
        return [] if same_image else [Difference("build", "context", before, after)]
    # The Dockerfile is usually a file of the context too, and the context is often the code.
    found = dict.fromkeys(_files("build", Path(old.context), Path(new.context)))
    shown = {replace(one, section="build") for one in code}
    return [replace(one, patch="") if one in shown else one for one in found]


def _tree(folder: Path) -> Facts:
    _, files, links = contents(folder)
    facts = {path: f"link to {target}" for path, target in links}
    for path in files:
        mode, digest = describe(folder / path)
        facts[path] = digest[:12] + (" executable" if mode & 0o100 else "")
    return dict(sorted(facts.items()))


def _files(section: str, old: Path, new: Path) -> Iterator[Difference]:
    for one in between(section, _tree(old), _tree(new)):
        texts = [
            read_untrusted(folder / one.key, _LONGEST_TEXT) or b"" if there else b""
            for folder, there in ((old, one.a), (new, one.b))
        ]
        readable = all(b"\0" not in text and len(text) < _LONGEST_TEXT for text in texts)
        before, after = (text.decode(errors="replace") if readable else "" for text in texts)
        name = "Dockerfile" if section == "build" and one.key == DOCKERFILE else one.key
        yield Difference(section, name, one.a, one.b, _patch(name, before, after))


def _patch(name: str, before: str, after: str) -> str:
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), f"a/{name}", f"b/{name}", lineterm=""
    )
    return "\n".join(lines)


def _variables(a: Run, b: Run) -> list[Difference]:
    """Secrets, and all that a host job inherits. Only the fact of a difference leaves this function."""
    from contrun.runtime.environment import LOGIN_VARIABLE

    old, new = a.private().environment, b.private().environment
    if not old or not new:  # an imported run has none
        return []
    names = {*a.spec.secrets} & {*b.spec.secrets}
    if not (a.spec.capabilities.isolates or b.spec.capabilities.isolates):
        names |= {name for name in {*old, *new} if not LOGIN_VARIABLE.fullmatch(name)}
    return [
        Difference(
            "variables",
            name,
            "set" if name in old else None,
            None if name not in new else "another value" if name in old else "set",
        )
        for name in sorted(names)
        if old.get(name) != new.get(name)
    ]


def _result(run: Run) -> Facts:
    state, live = run.state(), run.live()
    facts = {"state": state.state, "cause": state.cause, "exit code": state.exit_code}
    facts |= {"attempts": len(state.attempts), "step": live.get("step"), "loss": live.get("loss")}
    return {key: None if value is None else str(value) for key, value in facts.items()}


def compare(a: Run, b: Run) -> list[Difference]:
    """What was submitted, what it first ran on, and how it ended."""
    old, new = record_of(a, look=True), record_of(b, look=True)
    later = [
        {
            f"{key} (after resume)": value
            for key, value in flatten(record.amended or {}).items()
            if flatten(record.spec).get(key) != value
        }
        for record in (old, new)
    ]
    code, image = _code((a, b), (old, new)), _image(old, new)
    return [
        *between("spec", flatten(old.spec) | later[0], flatten(new.spec) | later[1]),
        *_variables(a, b),
        *code,
        *_build((a, b), code, same_image=not image),
        *image,
        *of_surroundings(old.surroundings, new.surroundings),
        *between("result", _result(a), _result(b)),
    ]
