import click

from contrun.api.client import Client
from contrun.cli.output import print_json


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a spec, for editors.

    Save it, and start a spec with the line `# yaml-language-server: $schema=contrun.schema.json`.

    \b
    Example:
      contrun schema > contrun.schema.json
    """
    print_json(Client(revive=False).schema())
