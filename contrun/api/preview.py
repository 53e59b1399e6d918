"""What a plan would start, as data, for `up --dry-run`."""

import time
from dataclasses import replace
from typing import Any

from contrun.api import preflight
from contrun.api.submit import dependencies, draft_record
from contrun.records import to_data
from contrun.runtime import engine, environment
from contrun.runtime.account import account
from contrun.runtime.image import Image
from contrun.runtime.job import Launch
from contrun.runtime.request import container_request, entrypoint
from contrun.spec.model import Plan, Spec
from contrun.store.home import Home
from contrun.store.run import Private, Run
from contrun.store.state import Attempt
from contrun.views import notify


class _Draft(Run):
    """A run that was never stored, and has no secret to show."""

    def private(self) -> Private:
        return Private()


def preview(home: Home, plan: Plan) -> tuple[list[dict[str, Any]], list[str]]:
    """The first attempt of each run, and the warnings. Ids and cards are placeholders."""
    notify.check(plan.notify)
    checked = preflight.check(home, plan.specs)
    template = replace(
        draft_record(plan, "SUBMISSION", checked.endpoint), id="RUN", after=dependencies(home, plan.specs[0])
    )
    found: list[dict[str, Any]] = []
    for spec in plan.specs:
        if spec.code and not spec.code.live and not found:
            from contrun.code.select import select

            select(spec.code, [home.path], spec.volumes)
        run = _Draft(home, "RUN")
        run.record = replace(template, spec=to_data(spec))
        found.append({"name": spec.name, "params": spec.params, **_first_attempt(run, spec, checked)})
    return found, [*plan.warnings, *checked.warnings]


def batch_preview(home: Home, plan: Plan) -> str:
    """The script that sbatch would get. It needs no Slurm on this host."""
    from contrun.cluster import batch, script

    spec = plan.specs[0]
    script.check(spec)
    run_ids = [f"RUN{index}" for index in range(len(plan.specs))] if len(plan.specs) > 1 else ["RUN"]
    return script.batch_script(home.path, spec, run_ids, batch.jobs_before(home, dependencies(home, spec)))


def _first_attempt(run: Run, spec: Spec, checked: preflight.Checked) -> dict[str, Any]:
    count = spec.gpus.count or int(spec.gpus.all)
    attempt = Attempt(1, time.time(), "", "", gpus=tuple(f"GPU-<granted {n + 1}>" for n in range(count)))
    if spec.runtime == "host":
        from contrun.runtime.host import host_workdir

        process = {"cwd": str(host_workdir(run)), "env": environment.on_host(run, attempt)}
        return {"command": spec.command, "process": process}
    image = checked.images.get(spec.image or "") or Image(spec.image or "<built>")
    info, version = engine.describe(checked.endpoint)
    who, podman = account(spec, image, engine.is_rootless(info)), bool(engine.podman_version(version))
    return {
        "entrypoint": entrypoint(spec, image),
        "command": spec.command,
        "container": container_request(run, attempt, Launch(spec.command), image, who, podman),
    }
