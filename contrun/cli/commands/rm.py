import click

from contrun.api import open_home
from contrun.api.remove import refuse_in_use, remove, results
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
    runs = open_home().find_all(references)
    refuse_in_use(runs)
    for run in runs:
        lost = results(run)
        say("\n  ".join([f"{run.label} takes with it:" if lost else f"{run.label} has no results", *lost]))
    confirm("Delete this run?" if len(runs) == 1 else f"Delete these {len(runs)} runs?", yes)
    remove(runs)
    click.echo("\n".join(run.id for run in runs))
