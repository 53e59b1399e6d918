"""Puts the frozen code of a submission in its folder, as `Record.code` describes it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from contrun.records import to_data
from contrun.spec.model import Plan, Spec
from contrun.store.durable import read_json, write_json
from contrun.store.home import Home

_NAMED = 8


def secret_files(spec_file: str | None, notify: Sequence[str]) -> list[Path]:
    """A spec file with notification URLs in it must not reach the job, or an export, as part of the code."""
    return [Path(spec_file)] if spec_file and notify else []


def freeze_plan(
    home: Home, plan: Plan, folder: Path, inherited: Path | None, notes: list[str]
) -> list[dict[str, Any] | None]:
    """Each spec's frozen code. A sweep's runs share one copy, which leaves out the volumes of them all."""
    sources = {Path(volume.source) for spec in plan.specs for volume in spec.volumes if not volume.named}
    left_out = [*sources, *secret_files(plan.source, plan.notify)]
    frozen: dict[object, dict[str, Any]] = {}
    found: list[dict[str, Any] | None] = []
    for spec in plan.specs:
        key = (spec.code, *(volume.target for volume in spec.volumes))
        if spec.code and not spec.code.live and key not in frozen:
            target = folder / f"code-{len(frozen) + 1}"
            frozen[key] = (
                _copy(inherited, target) if inherited else freeze_code(home, spec, target, notes, left_out)
            )
        found.append(frozen.get(key))
    return found


def freeze_code(
    home: Home, spec: Spec, target: Path, notes: list[str], left_out: Iterable[Path]
) -> dict[str, Any]:
    from contrun.code.freeze import freeze
    from contrun.code.select import select

    assert spec.code
    top = Path(spec.code.path)
    selection = select(
        spec.code, [home.path, *(path for path in left_out if top in path.parents)], spec.volumes
    )
    if skipped := selection.skipped:
        more = f" and {len(skipped) - _NAMED} more" if len(skipped) > _NAMED else ""
        notes.append(f"the copy of the code leaves out {', '.join(skipped[:_NAMED])}{more}")
    return _describe(target, to_data(freeze(selection, target)))


def _copy(source: Path, target: Path) -> dict[str, Any]:
    from contrun.code.thaw import thaw

    thaw(source, target)
    return _describe(target, read_json(source.with_suffix(".json")) or {})


def _describe(folder: Path, frozen: Mapping[str, Any]) -> dict[str, Any]:
    write_json(folder.with_suffix(".json"), frozen)
    return {"folder": folder.name, **{key: frozen.get(key) for key in ("hash", "files", "size", "commit")}}
