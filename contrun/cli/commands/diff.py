from itertools import groupby

import click

from contrun.api.client import Client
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
    client = Client()
    old, new = client.inspect_one(a), client.inspect_one(b)
    found = client.diff(old, new, brief=brief)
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
