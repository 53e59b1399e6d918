import sys

import click

from contrun.api import open_home
from contrun.base.machine import host_name
from contrun.cli.arguments import run_argument
from contrun.errors import ContrunError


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
    from contrun.runtime.registry import job_of

    found = open_home().find_one(run)
    state = found.state()
    attempt = state.running_attempt
    if attempt is None:
        raise ContrunError(f"{found.label} is {state.state}, not running", f"its files are in {found.work}")
    if attempt.host != host_name():
        raise ContrunError(
            f"{found.label} runs on {attempt.host}", "log in there, and run this command again"
        )
    sys.exit(job_of(found, attempt).attach(argv[1:] if argv[:1] == ("--",) else argv))
