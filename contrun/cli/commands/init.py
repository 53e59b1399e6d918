from pathlib import Path

import click

from contrun.api.calls.start import DEFAULT_FILE
from contrun.api.client import Client
from contrun.cli.output import say


@click.command("init")
@click.argument("file", type=click.Path(path_type=Path), default=DEFAULT_FILE)
@click.option("--image", help="Use this image rather than one chosen from the code.")
@click.option("--template", metavar="NAME", help="Start from a shipped image; `contrun images` lists them.")
def command(file: Path, image: str | None, template: str | None) -> None:
    """Write a first spec for this folder.

    It finds the script to run and an image that suits it. FILE is contrun.yaml unless you name another,
    and no file is ever overwritten.

    \b
    Example:
      contrun init && contrun up contrun.yaml
    """
    Client(say=say, revive=False).init(file, image=image, template=template)
