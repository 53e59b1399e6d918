import click

from contrun.api import open_home
from contrun.api.start import start_again
from contrun.cli.arguments import run_argument, set_option
from contrun.cli.following import show_start
from contrun.cli.output import say
from contrun.errors import UsageError


@click.command()
@run_argument(required=True)
@click.option("--from", "checkpoint", metavar="CHECKPOINT", help="Go back to this checkpoint first.")
@click.option("--dry-run", is_flag=True, help="With --from: only list the files that it would move.")
@click.option("--code", is_flag=True, help="Take the project's current code, and keep the job's files.")
@set_option
@click.option("-f", "--follow", is_flag=True, help="Show the output, and exit with the job's code.")
def command(
    run: str, checkpoint: str | None, dry_run: bool, code: bool, overrides: tuple[str, ...], follow: bool
) -> None:
    """Go on with a run that stopped or failed.

    It keeps its id, work folder and checkpoints. For a sweep, every run that stopped or failed goes on.

    \b
    Example:
      contrun resume train --code --set resources.memory=32GB
    """
    runs = open_home().find(run)
    if dry_run:
        from contrun.api.resume import moves_for

        if checkpoint is None:
            raise UsageError("--dry-run shows what --from would move", "add --from CHECKPOINT")
        click.echo("\n".join(text for one in runs for text in moves_for(one, checkpoint)))
        return
    show_start(lambda: start_again(runs, say, checkpoint, code, overrides), follow)
