import csv
import json
import sys
import time

import click

from contrun.api.client import Client
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say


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
    found = Client().metrics(run, attempt=attempt, since=0 if since is None else time.time() - since)
    table = csv.writer(sys.stdout, lineterminator="\n")
    if not as_json:
        table.writerow(found.columns)
    count = 0
    for count, row in enumerate(found.rows, 1):
        if as_json:
            sample = dict(zip(found.columns, row, strict=True))
            sys.stdout.write(("[\n" if count == 1 else ",\n") + json.dumps(sample))
        else:
            table.writerow(row)
    if as_json:
        sys.stdout.write("\n]\n" if count else "[]\n")
    sys.stdout.flush()
    if not count:
        say("There are no samples" + (" in that time." if since is not None else " yet."))
