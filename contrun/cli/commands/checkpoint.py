import click

from contrun.cli.arguments import run_argument
from contrun.cli.output import say, warn
from contrun.errors import ContrunError


@click.command()
@run_argument(required=True)
def command(run: str) -> None:
    """Take a checkpoint now, and print its id.

    It holds what the job has saved so far: the job is not asked to save. If nothing has changed since
    the last checkpoint, that one's id is printed.

    \b
    Example:
      contrun checkpoint dereverb
    """
    from contrun.api import open_home
    from contrun.base.units import format_size
    from contrun.checkpoint.capture.on_demand import checkpoint_now
    from contrun.checkpoint.storage import listing

    runs, refused = open_home().find(run), 0
    for one in runs:
        try:
            entry, new = checkpoint_now(one, say)
        except ContrunError as error:
            if len(runs) == 1:
                raise
            refused += 1
            warn(f"{one.label}: {error}")
            continue
        facts = "; ".join([format_size(entry.size), *listing.notes(entry)])
        say(
            f"{one.label}: "
            + (f"took {entry.id} ({facts})" if new else f"nothing has changed since {entry.id}")
        )
        for text in listing.warnings(one.state()):
            warn(text)
        click.echo(entry.id)
    if refused:
        raise ContrunError(f"{refused} of {len(runs)} runs got no checkpoint")
