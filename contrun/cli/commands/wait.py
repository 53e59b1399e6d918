import sys

import click

from contrun.api import open_home
from contrun.api.logs import closing_warnings, ending_remark
from contrun.api.tracking import exit_code, wait
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say, warn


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
    runs = open_home().find_all(references or [None])
    try:
        states = wait(runs, timeout)
    except TimeoutError as error:
        say(str(error))
        sys.exit(124)
    for run, state in zip(runs, states, strict=True):
        for text in closing_warnings(state):
            warn(text)
        say(ending_remark(run, state))
    sys.exit(exit_code(states))
