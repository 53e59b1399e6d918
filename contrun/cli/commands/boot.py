from typing import Literal

import click

from contrun.api.client import Client
from contrun.cli.output import say


@click.command()
@click.argument("action", type=click.Choice(["enable", "disable", "status"]), default="status")
def command(action: Literal["enable", "disable", "status"]) -> None:
    """Resume runs when the machine starts.

    It installs a systemd user unit and turns on linger or, failing that, adds a line to your crontab.
    Without it, runs are resumed by your first contrun command after a reboot.

    \b
    Example:
      contrun boot enable
    """
    Client(say=say, revive=False).boot(action)
