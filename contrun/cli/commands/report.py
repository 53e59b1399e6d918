from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.arguments import run_argument
from contrun.cli.output import say
from contrun.views.saving import check_target, save


@click.command()
@run_argument()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="NAME-ID.html by default; - is stdout.",
)
def command(run: str | None, output: Path | None) -> None:
    """Write a run's plots, timeline and diagnosis as one HTML file.

    The file works offline and holds none of the run's secrets. A sweep's name puts its runs side by side.

    \b
    Example:
      contrun report dereverb -o dereverb.html
    """
    client = Client()
    ids = client.ids(run)
    first = client.inspect_one(ids[0])
    output = output or Path(f"{first.name}-{first.id if len(ids) == 1 else first.submission}.html")
    check_target(output)
    save(output, client.report(ids))
    if str(output) != "-":
        say(f"Wrote {output}")
