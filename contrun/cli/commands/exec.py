import sys

import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument


@click.command(context_settings={"allow_interspersed_args": False})
@run_argument(required=True)
@click.argument("argv", metavar="[-- COMMAND...]", nargs=-1)
def command(run: str, argv: tuple[str, ...]) -> None:
    """Run a command, or a shell, beside a running job.

    It has the job's user, folder, variables and GPUs, and exits with the command's code.

    \b
    Example:
      contrun exec train -- nvidia-smi
    """
    sys.exit(Client().attach(run, argv[1:] if argv[:1] == ("--",) else argv))
