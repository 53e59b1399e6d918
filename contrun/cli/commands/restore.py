from pathlib import Path

import click

from contrun.cli.arguments import run_argument
from contrun.cli.output import say, warn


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
    from contrun.api import open_home
    from contrun.checkpoint.storage import catalog
    from contrun.checkpoint.storage.extract import copy_out

    found = open_home().find_one(run)
    entry = catalog.find(found, found.state(), checkpoint)
    count = copy_out(found, entry, folder.expanduser().absolute())
    say(f"copied {count} file{'' if count == 1 else 's'} of {entry.id} to {folder}")
    if bad := entry.detail.get("bad"):
        warn(f"the run passes {entry.id} over: {bad}")
