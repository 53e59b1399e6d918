"""What happens to this user's runs at logout and at a reboot, as `doctor` reports it."""

from collections.abc import Iterator

from contrun.base.finding import Finding
from contrun.scheduler.local import boot, logout
from contrun.store.home import Home


def at_logout() -> Iterator[Finding]:
    found = logout.survival()
    if found.problem:
        yield Finding("logout", "warning", found.problem, found.fix)
    else:
        yield Finding("logout", "ok", "runs and their supervision outlast this login")


def at_reboot(home: Home) -> Iterator[Finding]:
    found = boot.status(home)
    if found.problem:
        yield Finding("reboot", "warning", found.problem, found.fix)
    elif found.method:
        yield Finding("reboot", "ok", f"runs resume when the machine starts, through {found.method}")
    else:
        message = "after a reboot, runs resume only with your next contrun command"
        yield Finding("reboot", "note", message, "run `contrun boot enable`")
