"""contrun stacks"""

import click

from contrun.cli.arguments import json_option, run_argument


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
    from contrun.api import open_home
    from contrun.base.records import to_data
    from contrun.base.units import format_time
    from contrun.cli import output
    from contrun.watch.describe import render
    from contrun.watch.stacks.collect import current_or_saved

    evidence, live = current_or_saved(open_home().find_one(run), attempt, native)
    if not live:
        output.say(f"as saved at {format_time(evidence.taken)}, before attempt {evidence.attempt} was ended")
    if as_json:
        output.print_json(to_data(evidence))
    else:
        click.echo("\n".join(render(evidence)))
