import os
import sys
import time
from contextlib import suppress

import click

from contrun.api import open_home
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import colour_allowed, print_json, say
from contrun.diagnose.summary import age_text, census, summaries
from contrun.errors import ContrunError
from contrun.store.durable import read_json
from contrun.store.home import Home
from contrun.views.listing import Layout, render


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
    home = open_home()
    runs = home.find_all(references) if references else home.all() if everything else home.active()
    everything = everything or bool(references)
    if as_json:
        from contrun.api.info import describe
        from contrun.base.records import to_data

        print_json(to_data([one for one in describe(runs) if everything or not one.finished]))
        return
    shown = [one for one in summaries(runs) if everything or not one.finished]
    if quiet:
        click.echo("".join(f"{one.id}\n" for one in shown), nl=False)
        return
    sweeps = {one.submission for one in shown if one.params and not everything}
    sizes = {key: len(read_json(home.path / "submissions" / key / "runs.json") or ()) for key in sweeps}
    layout = Layout(time.time(), _width(), colour_allowed(), fold=not references)
    click.echo("\n".join(render(shown, sizes, layout)))
    if not shown:
        say(_newest(home))


def _width() -> int | None:
    """None for a pipe or a file, where nothing is cut. `watch` gives its width in COLUMNS."""
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), 0) or None
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stdout.fileno()).columns or 80
    return None


def _newest(home: Home) -> str:
    try:
        runs = summaries(home.find(None))
    except ContrunError:
        runs = []
    if not runs:
        return "There are no runs yet. Start one with `contrun up SPEC`."
    last = max(runs, key=lambda one: one.since or 0)
    ago = f"{age_text(last.since, time.time())} ago"
    if len(runs) > 1:
        ending = f"the sweep {last.name}, ended {ago} with {census(runs)}"
    else:
        ending = f"{last.name} ({last.id}), {last.state} {ago}" + (f": {last.reason}" if last.reason else "")
    return (
        f"No run is active. The newest, {ending}\n`contrun why` explains it, and `contrun ps -a` lists all."
    )
