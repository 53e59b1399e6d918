import sys

import click

from contrun.api.client import Client
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.following import exit_code
from contrun.cli.output import say


@click.command()
@run_argument("references", many=True)
@click.option(
    "--timeout", metavar="T", callback=parse_duration_option, help="Give up after this long, with 124."
)
def command(references: tuple[str, ...], timeout: float | None) -> None:
    """Wait for runs to end, and exit with the job's code.

    A run that failed without a code gives 1. For several runs it is the first code that isn't 0.

    \b
    Example:
      contrun wait train --timeout 2h && echo done
    """
    client = Client(say=say)
    try:
        sys.exit(exit_code(client.wait(references or client.ids(), timeout)))
    except TimeoutError as error:
        say(str(error))
        sys.exit(124)
