import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument


@click.command()
@run_argument()
def command(run: str | None) -> None:
    """Print a run's work folder, which its job sees as /job.

    \b
    Example:
      ls "$(contrun path train)"
    """
    client = Client()
    for folder in client.path(client.ids(run)):
        click.echo(folder)
