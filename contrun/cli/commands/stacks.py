import click

from contrun.api.client import Client
from contrun.base.units import format_time
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import say
from contrun.views import text


@click.command("stacks")
@run_argument()
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Show what was saved when attempt N was ended."
)
@click.option("--native", is_flag=True, help="Add C and C++ frames. This pauses the job for an instant.")
@json_option
def command(run: str | None, attempt: int | None, native: bool, as_json: bool) -> None:
    """Show where every process and thread of a run stands.

    It reads Python stacks (2.7 and later), kernel waits, memory, disks and GPUs without pausing the job.
    For a run that contrun has ended, it shows what was saved before the kill.

    \b
    Example:
      contrun stacks dereverb
    """
    found = Client().stacks(run, attempt=attempt, native=native)
    evidence = found.evidence
    if not found.live:
        say(f"as saved at {format_time(evidence.taken)}, before attempt {evidence.attempt} was ended")
    click.echo(text.stacks(evidence, as_json))
