import click

from contrun.base.text import table
from contrun.cli import output


@click.group("gpus", invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print a list with an object for each card.")
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Show each GPU, its health and who holds it.

    \b
    Examples:
      contrun gpus
      contrun gpus quarantine 2 --reason "fan rattles"
      contrun gpus release 2
    """
    if context.invoked_subcommand:
        return
    from contrun.gpu import inventory

    cards = inventory.look()
    if as_json:
        output.print_json([inventory.describe(card) for card in cards])
    elif not cards:
        output.say("the NVIDIA driver lists no GPU")
    else:
        notes = inventory.notes(cards)
        lines = table(inventory.HEADER, inventory.rows(cards))
        click.echo("\n".join([*lines, "", *notes] if notes else lines))


@command.command()
@click.argument("gpu")
@click.option("--reason", default="", help="What to tell the machine's other users.")
def quarantine(gpu: str, reason: str) -> None:
    """Give a GPU to no run of any user until it is released.

    GPU is an index or a UUID. A job that is running on it is left alone.

    \b
    Example:
      contrun gpus quarantine 2 --reason "fan rattles"
    """
    from contrun.gpu import inventory

    output.say("\n".join(inventory.quarantine(gpu, reason[:500] or "by hand")))


@command.command()
@click.argument("gpu")
def release(gpu: str) -> None:
    """Put a quarantined GPU back in service.

    GPU is an index or a UUID. Any user may release any card.

    \b
    Example:
      contrun gpus release 2
    """
    from contrun.gpu import inventory

    output.say("\n".join(inventory.release(gpu)))
