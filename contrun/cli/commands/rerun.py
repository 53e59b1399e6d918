import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument, set_option
from contrun.cli.following import show_start
from contrun.cli.output import say


@click.command()
@run_argument(required=True)
@click.option("-f", "--follow", is_flag=True, help="Show the output, and exit with the job's code.")
@click.option("--name", help="The new run's name, in place of the old one's.")
@set_option
def command(run: str, follow: bool, name: str | None, overrides: tuple[str, ...]) -> None:
    """Repeat a run from its record, as a new run.

    It gets the same image, spec and code as were submitted, whatever has become of their sources, and says
    what it couldn't keep the same. It prints the new ids, one a line.

    \b
    Example:
      contrun rerun dereverb --set env.SEED=2
    """
    client = Client(say=say)
    show_start(client, lambda: client.rerun(run, name=name, overrides=overrides), follow)
