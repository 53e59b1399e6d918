import os
import sys
import time
from contextlib import suppress

import click

from contrun.api.client import Client
from contrun.base.records import to_data
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import colour_allowed, print_json, say
from contrun.errors import ContrunError
from contrun.views.listing import Layout, none_active, render


@click.command()
@run_argument("references", many=True)
@click.option("-a", "--all", "everything", is_flag=True, help="Show finished runs too.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@json_option
def command(references: tuple[str, ...], everything: bool, quiet: bool, as_json: bool) -> None:
    """List the active runs, or the ones named.

    LEFT is the time left at the present pace. MOVED and SAVED are the time since the last progress and the
    last checkpoint. TRY counts attempts.

    \b
    Examples:
      contrun ps -a
      contrun ps lr-sweep
    """
    client = Client()
    if as_json:
        print_json(to_data(client.inspect(references) if references else client.runs(everything)))
        return
    shown, sizes = client.listing(references or None, all=everything)
    if quiet:
        click.echo("".join(f"{one.id}\n" for one in shown), nl=False)
        return
    layout = Layout(time.time(), _width(), colour_allowed(), fold=not references)
    click.echo("\n".join(render(shown, sizes, layout)))
    if not shown:
        with suppress(ContrunError):
            shown = client.listing(client.ids()).runs
        say(none_active(shown, time.time()))


def _width() -> int | None:
    """None for a pipe or a file, where nothing is cut. `watch` gives its width in COLUMNS."""
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), 0) or None
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stdout.fileno()).columns or 80
    return None
