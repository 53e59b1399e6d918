from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.output import say


@click.command()
@click.argument("spec", required=False, type=click.Path(path_type=Path))
def command(spec: Path | None) -> None:
    """Send a test notification.

    It goes to the URLs in your config file, and to those of SPEC if one is given.

    \b
    Example:
      contrun notify spec.yaml
    """
    Client(say=say, revive=False).notify(spec)
