"""Who a container's job runs as, and the passwd and group files that give that user a name."""

import grp
import os
from collections.abc import Iterable
from dataclasses import dataclass

from contrun.base.machine import caller_name
from contrun.runtime.folders import HOME
from contrun.runtime.image import Image
from contrun.spec.model import Spec


@dataclass(frozen=True)
class Account:
    user: str  # as the engine takes it
    name: str
    groups: tuple[str, ...] = ()  # the caller's own comes first
    foreign: bool = False  # its files won't belong to the caller
    passwd: str | None = None  # to mount over the image's; None leaves that alone
    group: str | None = None

    @property
    def is_root(self) -> bool:
        return self.user.partition(":")[0] in ("0", "root")


def caller_inside(rootless: bool) -> tuple[int, int]:
    """The caller's uid and gid as a container sees them. A rootless engine maps its root to the caller."""
    return (0, 0) if rootless else (os.getuid(), os.getgid())


def account(spec: Spec, image: Image, rootless: bool) -> Account:
    uid, gid = caller_inside(rootless)
    if not spec.user and uid != 0:
        name, groups = caller_name(), [gid, *sorted(set(os.getgroups()) - {gid})]
        passwd, group = _passwd(image, name, uid, gid), _group(image, groups)
        return Account(f"{uid}:{gid}", name, tuple(map(str, groups)), passwd=passwd, group=group)
    user = spec.user or "0:0"
    wanted, _, wanted_group = user.partition(":")
    is_root = wanted in ("0", "root")
    shared, foreign = () if is_root else (str(gid),), ("0" if is_root else wanted) != str(uid)
    if not wanted.isdecimal():
        return Account(user, wanted, shared, foreign)
    number = int(wanted)
    if known := _name_in(image.passwd, number):
        return Account(user, known, shared, foreign)
    name = "root" if is_root else f"user{number}"
    own_gid = int(wanted_group) if wanted_group.isdecimal() else 0  # as the engine gives an unknown uid
    passwd, group = _passwd(image, name, number, own_gid), _group(image, {own_gid, *map(int, shared)})
    return Account(user, name, shared, foreign, passwd, group)


def _passwd(image: Image, name: str, uid: int, gid: int) -> str:
    others = [
        line for line in image.passwd.splitlines() if not (line.startswith(f"{name}:") or _name_in(line, uid))
    ]
    return "\n".join([*others, f"{name}:x:{uid}:{gid}::{HOME}:/bin/sh", ""])


def _group(image: Image, gids: Iterable[int]) -> str:
    added = [f"{_group_name(one)}:x:{one}:" for one in sorted(gids) if not _name_in(image.group, one)]
    return "\n".join([*image.group.splitlines(), *added, ""])


def _name_in(text: str, number: int) -> str | None:
    rows = (line.split(":") for line in text.splitlines())
    return next((row[0] for row in rows if row[2:3] == [str(number)]), None)


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return f"group{gid}"
