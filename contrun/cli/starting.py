"""What `up` and `run` share, once they have a plan."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from contrun.scheduler.local.spawn import start_dispatcher
from contrun.store.home import Home

if TYPE_CHECKING:
    from contrun.spec.model import Plan


def warm_up(home: Home) -> None:
    """Start the dispatcher and a supervisor now, so that their imports overlap with reading the spec."""
    home.create()
    start_dispatcher(home, submitting=True)


def start_plan(home: Home, plan: "Plan", follow: bool, slurm: bool, dry_run: bool) -> None:
    from contrun.cli.output import print_json, say, warn
    from contrun.spec.model import Slurm

    if slurm:
        plan = replace(plan, specs=tuple(replace(spec, slurm=spec.slurm or Slurm()) for spec in plan.specs))
    if dry_run:
        from contrun.api.preview import preview, script_preview

        if script := script_preview(home, plan):
            click.echo(script, nl=False)
            return
        requests, warnings = preview(home, plan)
        for text in warnings:
            warn(text)
        print_json(requests[0] if len(requests) == 1 else requests)
        return
    from contrun.api.start import start
    from contrun.cli.following import show_start

    show_start(lambda: start(home, plan, say), follow)
