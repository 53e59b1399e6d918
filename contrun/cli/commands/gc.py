import click

from contrun.api.client import Client
from contrun.base.text import table
from contrun.base.units import format_size
from contrun.cli.arguments import yes_option
from contrun.cli.output import confirm, say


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
    client = Client(say=say)
    found = client.garbage(keep=keep, container_files=container_files, backups=backups)
    if not found:
        say("there is nothing to free; `contrun rm RUN` deletes a run with its results")
        return
    click.echo("\n".join(table(("SIZE", "WHAT"), [(format_size(one.size), one.what) for one in found])))
    if not dry_run:
        confirm(f"Delete these, and free {format_size(sum(one.size for one in found))}?", yes)
        client.gc(found)
