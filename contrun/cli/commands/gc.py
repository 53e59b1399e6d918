import click

from contrun.base.text import table
from contrun.cli.arguments import yes_option
from contrun.cli.output import confirm, say, warn
from contrun.errors import ContrunError, UsageError


@click.command()
@yes_option
@click.option("--dry-run", is_flag=True, help="Only show what would be deleted.")
@click.option(
    "--keep", type=click.IntRange(min=1), metavar="N", help="Thin finished runs to N checkpoints each."
)
@click.option(
    "--container-files", is_flag=True, help="Delete what finished runs wrote inside their containers."
)
@click.option(
    "--backups", is_flag=True, help="Delete finished runs' copies of their files from before a retry."
)
def command(yes: bool, dry_run: bool, keep: int | None, container_files: bool, backups: bool) -> None:
    """Free the room that no run needs, after asking.

    It deletes only what can be made again or is past retention: old checkpoints, unused images and
    caches. Results, logs, volumes and each run's last good checkpoint stay. --container-files and --backups
    list just those instead, which can't be made again.

    \b
    Example:
      contrun gc --keep 1
    """
    from contrun.api import open_home
    from contrun.base.units import format_size
    from contrun.checkpoint.storage import garbage, only_copies

    home = open_home()
    if keep and (container_files or backups):
        raise UsageError("--keep is about checkpoints", "run `contrun gc --keep N` by itself")
    found = [*(only_copies.in_containers(home, warn) if container_files else ())]
    found += only_copies.in_backups(home) if backups else ()
    if not (container_files or backups):
        found = garbage.find(home, keep, warn)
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
