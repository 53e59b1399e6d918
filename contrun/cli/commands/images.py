import click

from contrun.api.client import Client
from contrun.base.text import table
from contrun.cli.arguments import json_option
from contrun.cli.output import print_json, say


@click.command()
@json_option
def command(as_json: bool) -> None:
    """List the images that ship with contrun.

    Each is a short Dockerfile on its maker's base image. CARDS are those that it has native code for.

    \b
    Example:
      contrun images
      contrun init --template tf1.4-gpu
    """
    shipped = Client(revive=False).images()
    if as_json:
        print_json([{**vars(one), "base": one.base, "path": str(one.folder)} for one in shipped])
        return
    rows = [
        (
            one.name,
            one.holds,
            one.cuda or "-",
            one.cards,
            one.base,
            "on a stand-in base" if one.tested else "no",
        )
        for one in shipped
    ]
    click.echo("\n".join(table(("NAME", "HOLDS", "CUDA", "CARDS", "BASE", "TESTED"), rows)))
    say("\n`contrun init --template NAME` copies one into this folder, with a spec that uses it.")
