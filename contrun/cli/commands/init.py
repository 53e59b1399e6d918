import shlex
from pathlib import Path

import click

from contrun.cli.output import say
from contrun.errors import UsageError

DEFAULT_FILE = "contrun.yaml"


@click.command("init")
@click.argument("file", type=click.Path(path_type=Path), default=DEFAULT_FILE)
@click.option("--image", help="Use this image rather than one chosen from the code.")
@click.option("--template", metavar="NAME", help="Start from a shipped image; `contrun images` lists them.")
def command(file: Path, image: str | None, template: str | None) -> None:
    """Write a first spec for this folder.

    It finds the script to run and an image that suits it. FILE is contrun.yaml unless you name another,
    and no file is ever overwritten.

    \b
    Example:
      contrun init && contrun up contrun.yaml
    """
    from contrun.api import starter
    from contrun.spec import values
    from contrun.spec.problems import Mistake

    if file.is_dir():
        file /= DEFAULT_FILE
    folder = file.parent.resolve()
    if not folder.is_dir():
        raise UsageError(f"there is no folder {file.parent}", "create it first")
    if template and image:
        raise UsageError("a template brings its own image", "give --template or --image, not both")
    name = folder.name if file.name == DEFAULT_FILE else file.stem
    if template:
        from contrun.spec.templates import template_files

        files = dict(template_files(template))
        files[file.name] = starter.named(files.pop(DEFAULT_FILE), name)
    else:
        try:
            image = image and values.image(image)
        except Mistake as mistake:
            raise UsageError(mistake.message, mistake.fix) from None
        files = {file.name: starter.starter_spec(folder, name, starter.look_at_machine(), image)}
    starter.write_new(file.parent, files)
    say(f"Wrote {', '.join(str(file.parent / name) for name in files)}:\n\n{files[file.name]}")
    say(f"Look it over, then start it with: contrun up {shlex.quote(str(file))}")
