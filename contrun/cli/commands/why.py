import shutil
from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import colour_allowed, say
from contrun.views import text


@click.command()
@run_argument()
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Explain an earlier attempt.")
@click.option("--bundle", type=Path, metavar="FILE", help="Also pack it all into a .tar.gz, without secrets.")
@click.option("--moved", is_flag=True, help="List every file that contrun moved, with the reason.")
@json_option
def command(run: str | None, attempt: int | None, bundle: Path | None, moved: bool, as_json: bool) -> None:
    """Explain how a run ended, or what it is doing.

    It shows the evidence, what contrun did about it, and what to do next. A sweep's name gives a line for
    each run.

    \b
    Example:
      contrun why dereverb
      contrun why dereverb --bundle report.tar.gz
    """
    client = Client(say=say)
    ids = [client.inspect_one(run).id] if attempt or bundle or moved else client.ids(run)
    width = min(max(shutil.get_terminal_size((100, 40)).columns, 60), 120)
    if len(ids) > 1:
        click.echo(text.why_each(client.why_each(ids), as_json, width))
        return
    found = client.why(ids, attempt=attempt, look=not moved)
    if moved and not found.moved and not as_json:
        say(f"contrun has moved no file of {found.name} ({found.id})")
    else:
        bold = (lambda text: click.style(text, bold=True)) if colour_allowed() else str
        click.echo(text.why(found, as_json, moved, width, bold))
    if bundle:
        client.bundle(found, bundle)
