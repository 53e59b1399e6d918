"""Who a container's job runs as, and the passwd and group files that give that user a name."""

import grp
import os
from dataclasses import dataclass

from contrun.base.machine import caller_name
from contrun.runtime.folders import HOME
from contrun.runtime.image import Image
from contrun.spec.model import Spec


@dataclass(frozen=True)
class Account:
    user: str  # as the engine takes it
    name: str
    groups: tuple[str, ...] = ()
    foreign: bool = False  # its files won't belong to the caller
    passwd: str | None = None  # to mount over the image's; None leaves that alone
    group: str | None = None

    @property
    def is_root(self) -> bool:
        return self.user.partition(":")[0] in ("0", "root")


def account(spec: Spec, image: Image, rootless: bool) -> Account:
    uid, gid = os.getuid(), os.getgid()
    wanted = spec.user.partition(":")[0] if spec.user else None
    # A rootless engine maps the container's root to the caller.
    if wanted in ("0", "root") or (wanted is None and (rootless or uid == 0)):
        return Account(spec.user or "0:0", "root", foreign=uid != 0 and not rootless)
    if spec.user and wanted:
        return Account(
            spec.user, wanted, (str(0 if rootless else gid),), foreign=rootless or wanted != str(uid)
        )
    name, groups = caller_name(), sorted({gid, *os.getgroups()})
    users = [line for line in image.passwd.splitlines() if not _defines(line, name, uid)]
    unnamed = [
        one for one in groups if not any(_defines(line, None, one) for line in image.group.splitlines())
    ]
    return Account(
        user=f"{uid}:{gid}",
        name=name,
        groups=tuple(map(str, groups)),
        passwd="\n".join([*users, f"{name}:x:{uid}:{gid}::{HOME}:/bin/sh", ""]),
        group="\n".join(
            [*image.group.splitlines(), *(f"{_group_name(one)}:x:{one}:" for one in unnamed), ""]
        ),
    )


def _defines(line: str, name: str | None, number: int) -> bool:
    fields = line.split(":")
    return fields[0] == name or fields[2:3] == [str(number)]


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return f"group{gid}"
