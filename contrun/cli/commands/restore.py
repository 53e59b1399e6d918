from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument
from contrun.cli.output import say


@click.command()
@run_argument(required=True)
@click.argument("checkpoint")
@click.option(
    "--to", "folder", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Where to."
)
def command(run: str, checkpoint: str, folder: Path) -> None:
    """Copy a checkpoint's files into a folder.

    CHECKPOINT is an id from `contrun checkpoints`, or `latest`. The run is left as it is, and nothing in
    DIR is replaced. To take the run itself back, use `contrun resume RUN --from CHECKPOINT`.

    \b
    Example:
      contrun restore dereverb c3 --to ./evaluate
    """
    Client(say=say).restore(run, checkpoint, folder)
