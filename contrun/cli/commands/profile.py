from pathlib import Path

import click

from contrun.api.client import Client
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say, warn
from contrun.views.saving import check_target, save


@click.command()
@run_argument()
@click.option(
    "-d",
    "--duration",
    default="10s",
    callback=parse_duration_option,
    metavar="TIME",
    help="How long to sample: 10s.",
)
@click.option("--rate", default=50, type=click.IntRange(1, 1000), metavar="N", help="Samples a second: 50.")
@click.option(
    "-n", "most", default=8, type=click.IntRange(min=1), metavar="N", help="Functions in each table: 8."
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="The flame graph: NAME-ID.svg."
)
def command(run: str | None, duration: float, rate: int, most: int, output: Path | None) -> None:
    """Show where a live job spends its time, beside its GPU use.

    It samples every Python process of the job (2.7 and later) without pausing it, and writes a flame graph.

    \b
    Example:
      contrun profile dereverb -d 30s -o flame.svg
    """
    if not 1 <= duration <= 3600:
        raise click.BadParameter("it must lie between 1s and 1h", param_hint="--duration")
    client = Client(say=say)
    found = client.inspect_one(run)
    output = output or Path(f"{found.name}-{found.id}.svg")
    check_target(output)
    profile = client.profile(found, duration=duration, rate=rate, most=most)
    click.echo(profile.text, err=str(output) == "-")
    for gap in profile.gaps:
        warn(gap)
    save(output, profile.flame_graph)
    if str(output) != "-":
        say(f"Wrote the flame graph to {output}")
