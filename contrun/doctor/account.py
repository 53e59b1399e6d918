"""What happens to this user's runs at logout and at a reboot, and whether their stacks can be read."""

from collections.abc import Iterator

from contrun.doctor.finding import Finding
from contrun.errors import ContrunError
from contrun.store.home import Home
from contrun.supervise import boot, logout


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


def stacks() -> Iterator[Finding]:
    from contrun.watch import pyspy, traceable

    try:
        pyspy.binary()
    except ContrunError as error:
        yield Finding.of("stacks", error, "warning")
        return
    if traceable.yama_scope():
        yield Finding.of("stacks", pyspy.refusal(), "note")
    else:
        yield Finding("stacks", "ok", "py-spy can read where a Python job hangs")
