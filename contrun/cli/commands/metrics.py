import csv
import json
import sys
import time

import click

from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say
from contrun.errors import UsageError


@click.command()
@run_argument()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, not CSV.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="Only the samples of attempt N.")
@click.option("--since", callback=parse_duration_option, metavar="TIME", help="Only the last 10m, 2h, ...")
def command(run: str | None, as_json: bool, attempt: int | None, since: float | None) -> None:
    """Print a run's samples of loss, GPU, CPU and memory as CSV.

    Sizes are in bytes and rates in bytes a second. A sweep's name gives all its runs, with their parameters.

    \b
    Example:
      contrun metrics dereverb > dereverb.csv
    """
    from contrun.api import open_home
    from contrun.report import metrics

    runs = open_home().find(run)
    if attempt and all(len(one.state().attempts) < attempt for one in runs):
        name = runs[0].record.name
        raise UsageError(f"{name} has no attempt {attempt}", f"`contrun ps {name}` counts them under TRY")
    columns, start = metrics.columns(runs), 0 if since is None else time.time() - since
    table = csv.writer(sys.stdout, lineterminator="\n")
    if not as_json:
        table.writerow(columns)
    count = 0
    for count, row in enumerate((row for one in runs for row in metrics.rows(one, attempt, start)), 1):
        values = [row.get(column) for column in columns]
        if as_json:
            sys.stdout.write(
                ("[\n" if count == 1 else ",\n") + json.dumps(dict(zip(columns, values, strict=True)))
            )
        else:
            table.writerow(values)
    if as_json:
        sys.stdout.write("\n]\n" if count else "[]\n")
    sys.stdout.flush()
    if not count:
        say("There are no samples" + (" in that time." if since is not None else " yet."))
