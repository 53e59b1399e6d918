from typing import IO

import click

from contrun.api.client import Client
from contrun.cli.output import say


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--name", help="The run's name here, in place of the one that it had.")
def command(file: IO[bytes], name: str | None) -> None:
    """Make a run of an archive from `contrun export`.

    It checks every hash, starts nothing, and lists what the run would reach on this machine. It prints the
    new id. FILE may be - for stdin.

    \b
    Example:
      contrun import dereverb.tar.gz && contrun rerun dereverb
    """
    click.echo(Client(say=say).import_run(file, name=name).id)
