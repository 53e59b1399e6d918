from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.arguments import set_option
from contrun.cli.output import say
from contrun.cli.starting import start_spec


@click.command()
@click.argument("spec", type=click.Path(path_type=Path, readable=False))
@click.option("-f", "--follow", is_flag=True, help="Show the output, and exit with the job's code.")
@click.option("--name", help="The run's name, in place of the spec's.")
@set_option
@click.option("--slurm", is_flag=True, help="Run through Slurm, even without a `slurm` key.")
@click.option("--dry-run", is_flag=True, help="Print what would be started, and start nothing.")
def command(
    spec: Path, follow: bool, name: str | None, overrides: tuple[str, ...], slurm: bool, dry_run: bool
) -> None:
    """Start a spec, detached.

    It returns once the run has started or is queued, and prints the run ids, one a line.

    \b
    Example:
      contrun up train.yaml --set env.LR=1e-4 --set gpus=2
    """
    client = Client(say=say, revive=False)
    if not dry_run and not slurm and spec.exists():
        client.warm_up()
    start_spec(client, spec, name, overrides, follow, slurm, dry_run)
