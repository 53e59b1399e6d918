import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument, yes_option
from contrun.cli.output import confirm, say


@click.command()
@run_argument("references", required=True, many=True)
@yes_option
def command(references: tuple[str, ...], yes: bool) -> None:
    """Delete finished runs with their results.

    It lists what would be lost, and asks. Volumes and live folders are never touched.

    \b
    Example:
      contrun rm train
    """
    client = Client()
    runs = client.preview_remove(references)
    for run in runs:
        title = f"{run.label} takes with it:" if run.results else f"{run.label} has no results"
        say("\n  ".join([title, *run.results]))
    confirm("Delete this run?" if len(runs) == 1 else f"Delete these {len(runs)} runs?", yes)
    client.remove([run.id for run in runs])
    click.echo("\n".join(run.id for run in runs))
