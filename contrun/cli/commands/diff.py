from itertools import groupby

import click

from contrun.base.text import printable
from contrun.cli.arguments import json_option, run_argument
from contrun.cli.output import colour_allowed, print_json, say

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@run_argument("a", required=True)
@run_argument("b", required=True)
@click.option("--brief", is_flag=True, help="Name the files that differ, without their lines.")
@json_option
def command(a: str, b: str, brief: bool, as_json: bool) -> None:
    """Show what differs between two runs.

    It compares spec, code, build context, image, Python packages, machine and result.

    \b
    Example:
      contrun diff c41f dereverb
    """
    from contrun.api import open_home
    from contrun.repro.compare import Difference, compare
    from contrun.store.redact import redactor

    home = open_home()
    old, new = home.find_one(a), home.find_one(b)
    first, second = redactor(old), redactor(new)

    def clean(text: str | None) -> str | None:
        return text and first(second(text))

    found = [
        Difference(one.section, one.key, clean(one.a), clean(one.b), "" if brief else clean(one.patch) or "")
        for one in compare(old, new)
    ]
    if as_json:
        print_json({"a": old.id, "b": new.id, "differences": [vars(one) for one in found]})
        return
    if not found:
        say(f"{old.label} and {new.label} differ in nothing that contrun records.")
        return
    click.echo(f"{old.label} -> {new.label}")
    for section, differences in groupby(found, lambda one: one.section):
        click.echo(f"\n{section}")
        for one in differences:
            before, after = ("(none)" if side is None else side.strip() for side in (one.a, one.b))
            click.echo(printable(f"  {one.key}: {before} -> {after}"))
            for line in one.patch.split("\n")[2:]:
                colour = _COLOURS.get(line[:1]) if colour_allowed() else None
                click.secho(f"    {printable(line.expandtabs())}", fg=colour)
