"""What NVML said about the machine's cards. Any metric may be None: drivers and cards differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

UNIDENTIFIED = "unknown-"
"""Starts the made-up UUID of a card that failed before it could give its own."""


@dataclass(frozen=True)
class CardProcess:
    pid: int  # as the host numbers it
    memory: int | None = None
    graphics: bool = False  # it draws too: nvidia-smi's "C+G"
    utilisation: int | None = None  # percent, lately; read only for those that draw


@dataclass(frozen=True)
class Card:
    """A GPU, or one MIG slice of a GPU. A slice has its parent's index."""

    uuid: str
    index: int
    name: str = ""
    capability: tuple[int, int] | None = None
    memory_total: int | None = None  # bytes
    memory_used: int | None = None
    utilisation: int | None = None  # percent of the time with a kernel running
    memory_utilisation: int | None = None  # percent of the time with memory traffic
    temperature: int | None = None  # Celsius
    power: float | None = None  # watts
    power_limit: float | None = None
    throttle: tuple[str, ...] = ()  # of: power, thermal, slowdown, brake
    compute_mode: Literal["default", "exclusive", "prohibited"] | None = None
    persistence: bool | None = None
    processes: tuple[CardProcess, ...] | None = None  # compute only, so never Xorg; None if unlisted
    lost: bool = False  # off the bus, or in need of a reset
    unresponsive: bool = False  # its queries hang or fail without a reason: unknown, not dead
    ecc_errors: int | None = None  # uncorrected, since the driver was loaded
    mig: bool = False  # split into slices, so only those can be used
    mig_parent: str | None = None
    mig_slot: int | None = None
    memory_reserved: int | None = None  # kept by the driver or the host, and no part of `memory_used`
    shares_host_memory: bool = False  # then `memory_used` is that of its processes alone
    brand: str | None = None  # as NVIDIA_REQUIRE_CUDA spells it
    needs_reset: bool | None = None  # by the driver's own account

    @property
    def identified(self) -> bool:
        return not self.uuid.startswith(UNIDENTIFIED)

    @property
    def label(self) -> str:
        """The index as people write it: `2`, or `2:1` for a slice."""
        return str(self.index) if self.mig_slot is None else f"{self.index}:{self.mig_slot}"

    def matches(self, reference: str) -> bool:
        """Whether an index, a UUID or the start of a UUID names this card."""
        if reference == self.label:
            return True
        return len(reference) > 4 and self.uuid.lower().startswith(reference.lower())


@dataclass(frozen=True)
class Xid:
    uuid: str
    number: int
    at: float = 0  # time.monotonic()


@dataclass(frozen=True)
class Failure:
    kind: Literal["no_library", "no_driver", "mismatch", "no_permission", "no_answer", "unknown"]
    message: str
    fix: str


@dataclass(frozen=True)
class Reading:
    cards: tuple[Card, ...] = ()
    driver: str | None = None
    cuda: str | None = None  # the newest CUDA that the driver runs, such as "12.2"
    xids: tuple[Xid, ...] = ()  # the latest since the probe started, oldest first: NVML keeps no history
    error: Failure | None = None  # if set, there are no cards
    taken: float = 0  # time.monotonic() before the first query

    def card(self, uuid: str) -> Card | None:
        return next((card for card in self.cards if card.uuid == uuid), None)

    def among(self, uuids: Iterable[str]) -> tuple[Card, ...]:
        """The cards with these UUIDs, in that order, leaving out any that NVML didn't list."""
        return tuple(card for card in map(self.card, uuids) if card)
