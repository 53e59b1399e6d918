"""Who is on each card, and whether it is fit for use: NVML's reading joined with leases and quarantines."""

import os
import pwd
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from contrun.base.machine import process_stat
from contrun.base.text import printable
from contrun.base.units import format_size
from contrun.gpu.board import Notice
from contrun.gpu.cards import Card, CardProcess, Reading
from contrun.gpu.health import Fault
from contrun.gpu.leases import Lease
from contrun.gpu.quarantine import Quarantine

# All that a desktop's programs may have of a card between them. A simulator that renders takes more.
_DESKTOP_PROGRAM_MEMORY, _DESKTOP_MEMORY = 1 << 30, 2 << 30
_DESKTOP_USE = 30  # percent


@lru_cache(maxsize=256)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


@dataclass(frozen=True)
class Holder:
    """A run with a lease, or else a stranger's process."""

    user: str | None
    lease: Lease | None = None
    pid: int | None = None
    command: str | None = None
    memory: int | None = None  # in use on this card

    def __str__(self) -> str:
        if self.lease:
            return f"run {self.lease.run} ({self.lease.name}, {self.user})"
        if self.pid is None:
            return "a process that NVML doesn't list"
        known = ", ".join(filter(None, (self.command, self.user)))
        return f"process {self.pid}" + (f" ({known})" if known else "")


@dataclass(frozen=True)
class Occupancy:
    card: Card
    holders: tuple[Holder, ...] = ()
    quarantine: Notice[Quarantine] | None = None
    fault: str | None = None

    @property
    def out_of_service(self) -> bool:
        return bool(self.quarantine or self.fault or self.card.lost)

    @property
    def health(self) -> str:
        if self.quarantine:
            return "quarantined"
        if self.out_of_service:
            return "lost" if self.card.lost else "faulty"
        return "unresponsive" if self.card.unresponsive else "ok"

    @property
    def problem(self) -> str | None:
        """Why it can't be used, to follow "GPU 2"."""
        if self.quarantine:
            reason = self.quarantine.body.reason
            return f"is quarantined: {reason} (`contrun gpus release {self.card.label}` lifts that)"
        if self.out_of_service:
            return "is lost" if self.card.lost else f"has a fault: {self.fault}"
        return "does not answer" if self.card.unresponsive else None

    @property
    def room(self) -> int:
        """Memory left for one more sharing run. Each counts for what it declared, or more if it uses more."""
        card = self.card
        leases = [holder.lease for holder in self.holders]
        if card.compute_mode == "exclusive" or not all(lease and lease.share for lease in leases):
            return 0
        declared = sum(max(one.memory or 0, one.lease.memory or 0) for one in self.holders if one.lease)
        used = card.memory_used or 0
        desktop = _desktop(card, card.processes or ())
        jobs = sum(one.memory or 0 for one in card.processes or () if one not in desktop)
        overhead = 0 if card.processes is None else used - jobs
        usable = (card.memory_total or 0) - (card.memory_reserved or 0)
        return max(usable - max(declared + max(overhead, 0), used), 0)

    def __str__(self) -> str:
        if self.problem:
            return f"GPU {self.card.label} {self.problem}"
        holders = ", ".join(map(str, self.holders[:3])) + " and others" * (len(self.holders) > 3)
        shared = [holder.lease.memory or 0 for holder in self.holders if holder.lease and holder.lease.share]
        if shared:
            return f"GPU {self.card.label} is shared by {holders} ({format_size(sum(shared))} declared)"
        return f"GPU {self.card.label} is held by {holders}" if holders else f"GPU {self.card.label} is free"


def survey(
    reading: Reading,
    leases: Sequence[Notice[Lease]],
    quarantines: Sequence[Notice[Quarantine]] = (),
    faults: Mapping[str, Fault] | None = None,
) -> list[Occupancy]:
    found = []
    for card in reading.cards:
        own = (card.uuid, card.mig_parent)
        quarantine = next((one for one in quarantines if one.body.uuid in own), None)
        fault = (faults or {}).get(card.mig_parent or card.uuid)
        holders = () if card.mig else _holders(card, [one for one in leases if card.uuid in one.body.gpus])
        found.append(Occupancy(card, holders, quarantine, fault.text if fault else None))
    return found


def _holders(card: Card, leases: Sequence[Notice[Lease]]) -> tuple[Holder, ...]:
    memory: dict[str, int] = {}
    others = []
    for process in card.processes or ():
        if owner := next((one for one in leases if _belongs(process.pid, one.body)), None):
            memory[owner.name] = memory.get(owner.name, 0) + (process.memory or 0)
        else:
            others.append(process)
    desktop = _desktop(card, others)
    strangers = [_stranger(process) for process in others if process not in desktop]
    # On a leased card, a process that we can't see (hidepid) is most likely the run's own.
    strangers = [one for one in strangers if one.user or not leases]
    if not leases and not card.processes and _used_unlisted(card):
        strangers.append(Holder(None, memory=card.memory_used))
    return (
        *(Holder(user_name(one.uid), one.body, memory=memory.get(one.name)) for one in leases),
        *strangers,
    )


def _desktop(card: Card, processes: Sequence[CardProcess]) -> list[CardProcess]:
    """Those that draw, and between them hold little and do little, as a browser or a file manager does."""
    drawing = [one for one in processes if one.graphics and (one.memory or 0) <= _DESKTOP_PROGRAM_MEMORY]
    memory, use = sum(one.memory or 0 for one in drawing), sum(one.utilisation or 0 for one in drawing)
    if len(drawing) == len(card.processes or ()):
        # With nothing else on the card, its own figures stand in for any that the driver hides.
        memory = card.memory_used or 0 if any(one.memory is None for one in drawing) else memory
        use = card.utilisation or 0 if any(one.utilisation is None for one in drawing) else use
    return drawing if memory <= _DESKTOP_MEMORY and use < _DESKTOP_USE else []


def _used_unlisted(card: Card) -> bool:
    """More memory in use than a desktop explains. WSL lists no processes, and a container only its own."""
    used, total = card.memory_used or 0, card.memory_total or 0
    return used > max(total / 8 if card.processes is None else total / 2, 1 << 30)


def _belongs(pid: int, lease: Lease) -> bool:
    if lease.container:
        with suppress(OSError), open(f"/proc/{pid}/cgroup") as file:
            if lease.container in file.read():
                return True
    roots = {(process.pid, process.started) for process in lease.processes if lease.stage != "granted"}
    while stat := process_stat(pid):
        if (pid, stat.started) in roots:
            return True
        pid = stat.parent
    return False


def _stranger(process: CardProcess) -> Holder:
    try:
        with open(f"/proc/{process.pid}/comm", errors="replace") as file:
            user, command = user_name(os.stat(f"/proc/{process.pid}").st_uid), printable(file.read().strip())
    except OSError:
        return Holder(None, pid=process.pid, memory=process.memory)
    return Holder(user, pid=process.pid, command=command, memory=process.memory)
