import sys
from pathlib import Path

import click

from contrun.base.units import format_size
from contrun.cli.arguments import run_argument
from contrun.cli.output import say
from contrun.errors import UsageError


@click.command()
@run_argument()
@click.option("-o", "--output", metavar="FILE", help="Default: NAME-ID.tar.gz. A .tar is plain, - is stdout.")
@click.option("--with-image", is_flag=True, help="Pack the image too, so that no registry is needed.")
@click.option("--no-checkpoint", is_flag=True, help="Leave out the newest checkpoint.")
@click.option("--keep", metavar="NAME", multiple=True, help="Pack a variable that only looks like a secret.")
def command(
    run: str | None, output: str | None, with_image: bool, no_checkpoint: bool, keep: tuple[str, ...]
) -> None:
    """Pack a run into one archive, for another machine.

    It holds the record, the code, the logs and the newest checkpoint, and no secret. `contrun import` makes
    a run of it, which can be rerun or resumed.

    \b
    Example:
      contrun export dereverb -o dereverb.tar.gz --with-image
    """
    from contrun.api import open_home
    from contrun.repro.export import Wishes, export
    from contrun.store.durable import replacing

    found = open_home().find_one(run)
    path = Path(output or f"{found.record.name}-{found.id}.tar.gz")
    wishes = Wishes(with_image, not no_checkpoint, compress=path.suffix != ".tar", keep=keep)
    if output == "-":
        if sys.stdout.isatty():
            raise UsageError("an archive can't be shown on a terminal", "pipe it, or name a file with -o")
        export(found, sys.stdout.buffer, found.home.path / "cache", wishes, say)
        return
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise UsageError(f"can't write {path}", "name a file in a folder that exists, such as run.tar.gz")
    with replacing(path) as file:
        *most, last = export(found, file, path.parent.absolute(), wishes, say)
    say(f"Wrote {path} ({format_size(path.stat().st_size)}): {', '.join(most)} and {last} of {found.label}")
