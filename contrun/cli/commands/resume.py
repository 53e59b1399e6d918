import click

from contrun.api.client import Client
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
    client = Client(say=say)
    ids = client.ids(run)
    if not dry_run:
        show_start(
            client, lambda: client.resume(ids, checkpoint=checkpoint, code=code, overrides=overrides), follow
        )
    elif checkpoint is None:
        raise UsageError("--dry-run shows what --from would move", "add --from CHECKPOINT")
    else:
        click.echo("\n".join(client.preview_resume(ids, checkpoint)))
