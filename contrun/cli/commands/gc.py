import click

from contrun.cli.arguments import yes_option
from contrun.cli.output import confirm, say, table, warn
from contrun.errors import ContrunError


@click.command()
@yes_option
@click.option("--dry-run", is_flag=True, help="Only show what would be deleted.")
@click.option(
    "--keep", type=click.IntRange(min=1), metavar="N", help="Thin finished runs to N checkpoints each."
)
def command(yes: bool, dry_run: bool, keep: int | None) -> None:
    """Free the room that no run needs, after asking.

    It deletes only what can be made again or is past retention: old checkpoints, unused images and
    caches. Results, logs, volumes and each run's last good checkpoint stay.

    \b
    Example:
      contrun gc --keep 1
    """
    from contrun.api import open_home
    from contrun.checkpoint import garbage
    from contrun.units import format_size

    found = garbage.find(open_home(), keep, warn)
    if not found:
        say("there is nothing to free; `contrun rm RUN` deletes a run with its results")
        return
    click.echo("\n".join(table(("SIZE", "WHAT"), [(format_size(one.size), one.what) for one in found])))
    if dry_run:
        return
    confirm(f"Delete these, and free {format_size(sum(one.size for one in found))}?", yes)
    freed, failed = 0, 0
    for one in found:
        try:
            one.delete()
            freed += one.size
        except (ContrunError, OSError) as error:
            failed += 1
            warn(f"{one.what} stays: {error}")
    say(f"freed {format_size(freed)}")
    if failed:
        raise ContrunError(f"{failed} of {len(found)} could not be deleted")
