import click

from contrun.cli.output import say, warn
from contrun.store.home import Home

_WAYS = {"systemd": "a systemd user unit", "cron": "a line in your crontab"}


@click.command()
@click.argument("action", type=click.Choice(["enable", "disable", "status"]), default="status")
def command(action: str) -> None:
    """Resume runs when the machine starts.

    It installs a systemd user unit and turns on linger or, failing that, adds a line to your crontab.
    Without it, runs are resumed by your first contrun command after a reboot.

    \b
    Example:
      contrun boot enable
    """
    from contrun.scheduler.local import boot

    home = Home()
    if action == "disable":
        boot.disable(home)
    status = boot.enable(home) if action == "enable" else boot.status(home)
    if status.method:
        say(f"after a reboot, {_WAYS[status.method]} resumes the runs in {home.path}")
    else:
        say("after a reboot, runs wait for your first contrun command; see `contrun boot enable`")
    if status.problem:
        warn(f"{status.problem}; {status.fix}")
