import click

from contrun.api import open_home
from contrun.cli.arguments import run_argument


@click.command()
@run_argument()
def command(run: str | None) -> None:
    """Print a run's work folder, which its job sees as /job.

    \b
    Example:
      ls "$(contrun path train)"
    """
    for one in open_home().find(run):
        click.echo(one.work)
