import time

import click

from contrun.base.text import table
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import print_json, say, warn
from contrun.errors import ContrunError


@click.command()
@run_argument()
@json_option
@click.option("--verify", is_flag=True, help="Read every stored file against its hash, and find each image.")
def command(run: str | None, as_json: bool, verify: bool) -> None:
    """List a run's checkpoints, oldest first.

    \b
    Example:
      contrun checkpoints dereverb --verify
    """
    from contrun.api import open_home
    from contrun.checkpoint.storage import listing

    found = open_home().find_one(run)
    state = found.state()
    if as_json:
        print_json([listing.as_json(entry) for entry in state.checkpoints])
    elif state.checkpoints:
        rows = [listing.row(entry, time.time()) for entry in state.checkpoints]
        click.echo("\n".join(table(listing.HEADER, rows)))
    else:
        say(f"{found.label} has no checkpoints: {listing.why_none(found.spec, state)}")
    for text in listing.warnings(state):
        warn(text)
    if verify and state.checkpoints:
        from contrun.checkpoint.storage.verify import problems

        if damage := problems(found, state.checkpoints):
            raise ContrunError("; ".join(damage), "a resume passes over a damaged checkpoint by itself")
        say("every checkpoint is whole")
