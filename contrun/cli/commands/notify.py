import os
from pathlib import Path

import click

from contrun.cli.output import say
from contrun.errors import ContrunError


@click.command()
@click.argument("spec", required=False, type=click.Path(path_type=Path))
def command(spec: Path | None) -> None:
    """Send a test notification.

    It goes to the URLs in your config file, and to those of SPEC if one is given.

    \b
    Example:
      contrun notify spec.yaml
    """
    from contrun.base.machine import host_name
    from contrun.notify import config
    from contrun.notify.announce import check
    from contrun.notify.sender import deliver
    from contrun.spec.load import load_file

    own, file = load_file(spec, (), None).notify if spec else (), config.path(os.environ)
    check(own)
    urls = list(dict.fromkeys([*own, *config.load(file).notify]))
    if not urls:
        raise ContrunError("no notification URL is set", f"write `notify: [ntfy://my-topic]` in {file}")
    problems = list(deliver(urls, "A test of contrun", f"Runs on {host_name()} can reach you here.", "info"))
    for url, problem in zip(urls, problems, strict=True):
        say(f"{config.disguise(url)} {problem or 'took the message'}".replace("... it ", "... "))
    if any(problems):
        raise ContrunError("not every message was sent", "`apprise -vv -b test URL` shows the exchange")
