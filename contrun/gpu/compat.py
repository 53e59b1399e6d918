"""Whether an image's CUDA can run on this driver and this card."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from contrun.gpu.cards import Card, Reading
from contrun.gpu.requirement import forward_compatible
from contrun.runtime.image import Framework, Image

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
_LEVELS = ("native", "unknown", "jit", "unsupported")  # best first


@dataclass(frozen=True)
class ImageCuda:
    """What an image says of the CUDA in it."""

    version: str | None = None
    requirement: str = ""
    frameworks: tuple[Framework, ...] = ()

    @classmethod
    def of(cls, version: str | None, image: Image | None) -> "ImageCuda":
        if image is None:
            return cls(version)
        return cls(version, image.env.get("NVIDIA_REQUIRE_CUDA", ""), image.frameworks or ())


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


def _named(card: Card, capability: Version) -> str:
    return f"{card.name or 'the card'} (compute capability {_text(capability)})"


def _too_new(cuda: str | None, driver_cuda: str | None) -> Support | None:
    image, driver = _version(cuda), _version(driver_cuda)
    # From CUDA 11 on, a driver runs every minor version of its own major.
    if image and driver and (image[0] > driver[0] or (image > driver and image[0] < 11)):
        return Support(
            "unsupported",
            f"the image has CUDA {_text(image)}, but the driver runs CUDA {_text(driver)} at most",
            f"upgrade the NVIDIA driver, or use an image with CUDA {_text(driver)} or older; {_OVERRIDE}",
        )
    return None


def support(image_cuda: str | None, driver_cuda: str | None, card: Card) -> Support:
    """Going by the versions alone."""
    image = _version(image_cuda)
    if image is None:
        return Support("unknown", "the image names no CUDA version")
    if problem := _too_new(image_cuda, driver_cuda):
        return problem
    if card.capability is None:
        return Support("unknown", f"GPU {card.label} doesn't report its compute capability")
    _, oldest, newest = next(row for row in reversed(_CAPABILITIES) if row[0] <= image)
    named = _named(card, card.capability)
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


def _runs(code: str, capability: Version) -> bool:
    """Native code runs on the later minors of its major, and PTX on all later cards. A suffix narrows it."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", code)
    if match is None:
        return False
    built = int(match[2]), int(match[3])
    if match[4] == "a":
        return built == capability
    return built <= capability and (built[0] == capability[0] or (match[1] == "compute" and not match[4]))


def _built_for(framework: Framework, card: Card, capability: Version) -> Support:
    usable = [code for code in framework.architectures if _runs(code, capability)]
    if any(code.startswith("sm_") for code in usable):
        return Support("native")
    built, named = f"the image's {framework.name} (CUDA {framework.cuda})", _named(card, capability)
    fix = f"use a build of {framework.name} for this card"
    needed = next((since for since, _, major in _CAPABILITIES if major >= capability[0]), None)
    if needed and needed > (_version(framework.cuda) or needed):
        fix += f", which takes CUDA {_text(needed)} or later"
    if usable:
        return Support("jit", f"{built} has no native code for {named}", fix)
    codes = " ".join(framework.architectures)
    return Support(
        "unsupported", f"{built} was built for {codes}, and can't run on {named}", f"{fix}; {_OVERRIDE}"
    )


def image_support(image: ImageCuda, reading: Reading, card: Card) -> Support:
    """A framework's own word overrules the version. Of several, the job may use the one that fits."""
    driver = reading.cuda
    if _too_new(image.version, driver) and forward_compatible(image.requirement, reading, card):
        driver = image.version
    if not image.frameworks or card.capability is None:
        return support(image.version, driver, card)
    levels = [
        _too_new(one.cuda, driver) or _built_for(one, card, card.capability) for one in image.frameworks
    ]
    return _too_new(image.version, driver) or min(levels, key=lambda one: _LEVELS.index(one.level))


def jit_warning(image: ImageCuda, reading: Reading, cards: Iterable[Card]) -> str | None:
    """What to tell the owner of a run on these cards, or None if the image suits them all."""
    for card in cards:
        found = image_support(image, reading, card)
        if found.level == "jit":
            return (
                f"{found.reason}, so the driver must compile it (JIT): the first start can take over 30 "
                f"minutes, and results can be wrong or NaN without any error; {found.fix}"
            )
        if found.level == "unsupported":
            return f"{found.reason}; it runs only because of `gpus.allow_unsupported`"
    return None
