import math
from pathlib import Path

import click

from contrun.base.text import printable
from contrun.base.units import format_duration
from contrun.cli.arguments import parse_duration_option, run_argument
from contrun.cli.output import say, warn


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
    from contrun.api import open_home
    from contrun.report.profile import summary
    from contrun.report.profile.flame import flame_graph
    from contrun.report.profile.sampling import live_job, take
    from contrun.report.saving import check_target, save
    from contrun.store.redact import redactor

    if not 1 <= duration <= 3600:
        raise click.BadParameter("it must lie between 1s and 1h", param_hint="--duration")
    found = open_home().find_one(run)
    output = output or Path(f"{found.record.name}-{found.id}.svg")
    check_target(output)
    job, seconds = live_job(found), math.ceil(duration)
    say(f"Sampling {found.label} for {format_duration(seconds)}...")
    profile, redact = take(job, seconds, rate), redactor(found)
    machine, hint = summary.machine(profile.readings), summary.hint(profile.groups, profile.readings)
    lines = [
        f"Meanwhile: {machine or 'no readings'}",
        *summary.tables(profile.groups, most),
        *(["", hint] if hint else []),
    ]
    click.echo(printable(redact("\n".join(lines)), keep_lines=True), err=str(output) == "-")
    for gap in profile.gaps:
        warn(gap)
    save(output, flame_graph(profile.groups, found.label, machine, redact))
    if str(output) != "-":
        say(f"Wrote the flame graph to {output}")
