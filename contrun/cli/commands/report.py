import time
from pathlib import Path

import click

from contrun.cli.arguments import run_argument
from contrun.cli.output import say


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
    from contrun.api import open_home
    from contrun.report.page import report
    from contrun.report.saving import check_target, save

    runs = open_home().find(run)
    record = runs[0].record
    output = output or Path(f"{record.name}-{record.id if len(runs) == 1 else record.submission}.html")
    check_target(output)
    save(output, report(runs, time.time()))
    if str(output) != "-":
        say(f"Wrote {output}")
