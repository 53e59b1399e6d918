"""Whether an image's CUDA can run on this driver and this card."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from contrun.gpu.cards import Card

Version = tuple[int, int]

# From each CUDA version on: the oldest compute capability that it runs on, and the newest major that it
# has native code for. Native code also runs on the later minors of its major.
_CAPABILITIES: tuple[tuple[Version, Version, int], ...] = (
    ((0, 0), (2, 0), 5),
    ((8, 0), (2, 0), 6),
    ((9, 0), (3, 0), 7),
    ((11, 0), (3, 5), 8),
    ((11, 8), (3, 5), 9),
    ((12, 0), (5, 0), 9),
    ((12, 8), (5, 0), 12),
    ((13, 0), (7, 5), 12),
)
_OVERRIDE = "to try it anyway, set `gpus.allow_unsupported: true`"


@dataclass(frozen=True)
class Support:
    level: Literal["native", "jit", "unsupported", "unknown"]
    reason: str = ""
    fix: str = ""


def _version(text: str | None) -> Version | None:
    match = re.match(r"(\d{1,3})(?:\.(\d{1,3}))?", text or "")
    return (int(match[1]), int(match[2] or 0)) if match else None


def _text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def support(image_cuda: str | None, driver_cuda: str | None, card: Card) -> Support:
    image, driver = _version(image_cuda), _version(driver_cuda)
    if image is None:
        return Support("unknown", "the image names no CUDA version")
    # From CUDA 11 on, a driver runs every minor version of its own major.
    if driver and (image[0] > driver[0] or (image > driver and image[0] < 11)):
        return Support(
            "unsupported",
            f"the image has CUDA {_text(image)}, but the driver runs CUDA {_text(driver)} at most",
            f"upgrade the NVIDIA driver, or use an image with CUDA {_text(driver)} or older; {_OVERRIDE}",
        )
    if card.capability is None:
        return Support("unknown", f"GPU {card.label} doesn't report its compute capability")
    _, oldest, newest = next(row for row in reversed(_CAPABILITIES) if row[0] <= image)
    named = f"{card.name or 'the card'} (compute capability {_text(card.capability)})"
    if card.capability < oldest:
        dropped = next(since for since, floor, _ in _CAPABILITIES if floor > card.capability)
        return Support(
            "unsupported",
            f"the image's CUDA {_text(image)} no longer runs on {named}",
            (f"use an image with a CUDA older than {_text(dropped)}; " if dropped[0] else "") + _OVERRIDE,
        )
    if card.capability[0] <= newest:
        return Support("native")
    needed = next((since for since, _, major in _CAPABILITIES if major >= card.capability[0]), None)
    if needed is None and image[0] >= _CAPABILITIES[-1][0][0]:
        return Support("unknown", f"{named} is newer than any card that contrun knows")
    fix = f"use a card of compute capability {newest}.x or lower, or an image with "
    fix += f"CUDA {_text(needed)} or later" if needed else "a newer CUDA"
    if image[0] < 11:
        fix += " (for TensorFlow 1 code: `contrun init --template tf1.15-ampere`)"
    return Support("jit", f"the image's CUDA {_text(image)} has no native code for {named}", fix)


def jit_warning(image_cuda: str | None, driver_cuda: str | None, cards: Iterable[Card]) -> str | None:
    """What to tell the owner of a run on these cards, or None if the image suits them all."""
    for card in cards:
        found = support(image_cuda, driver_cuda, card)
        if found.level == "jit":
            return (
                f"{found.reason}, so the driver must compile it (JIT): the first start can take over 30 "
                f"minutes, and results can be wrong or NaN without any error; {found.fix}"
            )
        if found.level == "unsupported":
            return f"{found.reason}; it runs only because of `gpus.allow_unsupported`"
    return None
