"""The checks of a submission against this machine, made before anything is stored."""

import os
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from contrun.base.deadline import Background
from contrun.errors import ContrunError
from contrun.runtime.protocol import Checked
from contrun.runtime.registry import runtime_of
from contrun.scheduler.registry import scheduler_for
from contrun.spec.model import Spec
from contrun.store.home import Home
from contrun.store.run import Run


def _distinct(specs: Sequence[Spec]) -> list[Spec]:
    """A sweep's specs mostly differ in what no check looks at."""
    return list({repr((one.image, one.gpus, one.resources, one.volumes)): one for one in specs}.values())


def check(
    home: Home, specs: Sequence[Spec], image_id: str | None = None, endpoint: str | None = None
) -> Checked:
    """Raise what would keep these specs from running here. `image_id` stands in for their own image."""
    specs = _distinct(specs)
    scheduler = scheduler_for(specs[0].on_cluster)
    scheduling = Background("the scheduler's check", lambda: scheduler.check(specs))
    checked = runtime_of(specs[0]).check(home, specs, image_id, endpoint)
    checked.warnings = list(dict.fromkeys([*scheduling.result(None), *checked.warnings]))
    return checked


def refuse_missing_folders(run: Run, spec: Spec, for_code: str = "put it there") -> None:
    """For a run that is started again, perhaps long after or on another machine."""
    for volume in spec.volumes:
        if not volume.named and not os.path.exists(volume.source):
            raise ContrunError(
                f"{run.label} mounts {volume.source}, which is not there",
                f"put it there, or name all its volumes anew: --set 'volumes=[FOLDER:{volume.target}]'",
            )
    if spec.code and spec.code.live and not os.path.isdir(spec.code.path):
        raise ContrunError(f"{run.label} worked live in {spec.code.path}, which is not there", for_code)


def checkpoint_folders(spec: Spec, own_work: Path) -> list[Path]:
    """The host folders that a run checkpoints, but for its own work folder, which no other run has."""
    if not spec.checkpoint or not spec.checkpoint.paths:
        return []
    from contrun.checkpoint.paths import host_folders

    work = Path(spec.code.path) if spec.code and spec.code.live else own_work
    return [folder for folder in host_folders(spec, work) if not folder.is_relative_to(own_work)]


def refuse_shared_checkpoints(home: Home, specs: Iterable[Spec], but_for: str | None = None) -> None:
    """Two runs that save into one folder would each restore the other's files."""
    nowhere = home.path / "runs" / "new"
    claims = [(folder, None) for spec in specs for folder in checkpoint_folders(spec, nowhere)]
    if not claims:
        return
    others = [
        (folder, run.label)
        for run in home.active()
        if run.id != but_for and not run.state().finished
        for folder in checkpoint_folders(run.spec, run.path)
    ]
    # In path order, whatever lies inside a folder comes right after it.
    ordered: list[tuple[Path, str | None]] = sorted([*claims, *others], key=lambda claim: claim[0].parts)
    for (outer, one), (inner, other) in pairwise(ordered):
        if os.path.commonpath([outer, inner]) != str(outer) or (one and other):
            continue
        if one or other:
            raise ContrunError(
                f"{one or other} is active, and checkpoints {inner} too",
                "stop that run, or give this one another folder",
            )
        raise ContrunError(
            f"the runs of this sweep would all checkpoint {inner}",
            "put a matrix variable in that volume's path, such as out/${SEED}, or save under a frozen /job",
        )
