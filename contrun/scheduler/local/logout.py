"""Whether logging out would kill contrun's background processes, and how to get them out of reach."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import cache

from contrun.base.machine import caller_name
from contrun.base.processes import output_of


@dataclass(frozen=True)
class Survival:
    prefix: tuple[str, ...] = ()  # to put before a command that must outlive the login
    problem: str | None = None
    fix: str | None = None
    note: str | None = None  # a change that was made to the account


def _properties(*arguments: str) -> dict[str, str]:
    lines = (output_of("loginctl", *arguments) or "").splitlines()
    return dict(line.partition("=")[::2] for line in lines)


def at_risk(cgroup: str, logind: dict[str, str], user: str) -> bool:
    """Whether a process in this cgroup dies at logout, unless the user lingers and it leaves the session."""
    if re.search(r"/user@\d+\.service/", cgroup):
        return True
    if not re.search(r"/session-[^/]+\.scope", cgroup):
        return False
    if user in logind.get("KillExcludeUsers", "root").split():
        return False
    if only := logind.get("KillOnlyUsers", "").split():
        return user in only
    return logind.get("KillUserProcesses") == "yes"


def lingers() -> bool:
    return _properties("show-user", str(os.getuid())).get("Linger") == "yes"


def enable_linger() -> bool:
    """Most machines let users do this for themselves."""
    return output_of("loginctl", "--no-ask-password", "enable-linger", caller_name()) is not None


@cache
def _at_risk_here() -> bool:
    with open("/proc/self/cgroup") as file:
        cgroup = file.read()
    return "/user.slice/" in cgroup and at_risk(cgroup, _properties("show-user"), caller_name())


def survival(change: bool = False) -> Survival:
    """How to start a process that outlives this login. With `change`, linger is turned on if it must be."""
    if not _at_risk_here():
        return Survival()
    user = caller_name()
    problem = (
        "this machine ends your processes when you log out: a host job would die, and a container would "
        "run on without watchdog or checkpoints until your next contrun command"
    )
    note = None
    # Without linger, the user's own systemd is stopped at the last logout, with everything under it.
    if not lingers():
        if not (change and enable_linger()):
            return Survival(problem=problem, fix=f"run `{'sudo ' * change}loginctl enable-linger {user}`")
        note = "turned on linger, so that runs outlive your login (undo: `loginctl disable-linger`)"
    # A scope, unlike a service, keeps this shell's groups, such as a fresh `docker` membership.
    prefix = (shutil.which("systemd-run") or "systemd-run", "--user", "--scope", "--quiet", "--collect", "--")
    if output_of(*prefix, "true") is None:
        fix = f"have an administrator add `KillExcludeUsers={user}` to /etc/systemd/logind.conf"
        return Survival(problem=problem, fix=fix, note=note)
    return Survival(prefix, note=note)
