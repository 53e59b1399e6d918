"""The NVIDIA driver, and the cards' modes and health, as `doctor` reports them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from contrun.base.finding import Finding
from contrun.gpu.cards import Card, Reading
from contrun.gpu.quarantine import Quarantine

_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"


def has_nvidia_hardware() -> bool:
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA and kind.startswith(_DISPLAY_CONTROLLER):
                return True
    return False


def judge(reading: Reading, quarantines: Sequence[Quarantine], hardware: bool) -> Iterator[Finding]:
    if reading.error and reading.error.kind == "no_library" and not hardware:
        yield Finding(
            "driver", "note", "there is no NVIDIA card or driver here", "keep to runs without `gpus`"
        )
        return
    if reading.error:
        yield Finding("driver", "problem", reading.error.message, reading.error.fix)
        return
    cards = [card for card in reading.cards if not card.mig_parent]
    if not cards:
        yield Finding("driver", "problem", "the driver finds no card", "look for NVRM lines in `dmesg`")
        return
    models = ", ".join(
        f"{count} x {name or 'unknown'}" for name, count in Counter(c.name for c in cards).items()
    )
    yield Finding("driver", "ok", f"{reading.driver}, for CUDA up to {reading.cuda}; {models}")
    yield from _health(cards, quarantines)
    yield from _modes(cards)


def _health(cards: Sequence[Card], quarantines: Sequence[Quarantine]) -> Iterator[Finding]:
    for card in cards:
        name = f"GPU {card.label}"
        if card.lost:
            fix = "reboot the machine; if it happens again, check the card's power and seating"
            yield Finding("cards", "problem", f"{name} has fallen off the bus, or needs a reset", fix)
        elif card.unresponsive:
            fix = "look for Xid lines in `dmesg`; the machine may need a reboot"
            yield Finding("cards", "problem", f"{name} does not answer", fix)
        elif card.needs_reset or (card.ecc_errors and card.needs_reset is None):
            fix = f"have an administrator reset it: `sudo nvidia-smi --gpu-reset -i {card.index}`"
            what = "needs a reset" if card.needs_reset else "has had uncorrected memory errors"
            yield Finding("cards", "warning", f"{name} {what}", fix)
        elif {"thermal", "slowdown", "brake"} & set(card.throttle):
            message = f"{name} is slowed down ({', '.join(card.throttle)})"
            yield Finding("cards", "warning", message, "check its cooling and its power supply")
    for one in quarantines:
        fix = f"once it is mended, run `contrun gpus release {one.index}`"
        yield Finding("cards", "warning", f"GPU {one.index} is in quarantine: {one.reason}", fix)


def _modes(cards: Sequence[Card]) -> Iterator[Finding]:
    def those(test: Callable[[Card], bool]) -> str:
        return ",".join(card.label for card in cards if test(card))

    if off := those(lambda card: card.compute_mode == "prohibited"):
        yield Finding(
            "compute_mode",
            "problem",
            f"GPU {off}: prohibited, so no job can use it",
            f"have an administrator run `sudo nvidia-smi -i {off} -c DEFAULT`",
        )
    if alone := those(lambda card: card.compute_mode == "exclusive"):
        yield Finding(
            "compute_mode",
            "note",
            f"GPU {alone}: exclusive, so one process at a time; good for Kaldi, but `gpus.share` can't work",
            f"if that isn't meant, have an administrator run `sudo nvidia-smi -i {alone} -c DEFAULT`",
        )
    if not off and not alone and those(lambda card: card.compute_mode == "default"):
        yield Finding("compute_mode", "ok", "default: processes can share a card")
    if cold := those(lambda card: card.persistence is False):
        yield Finding(
            "persistence",
            "warning",
            f"off for GPU {cold}: an idle card starts up again for each job, and forgets its compute mode",
            "have an administrator run `sudo nvidia-smi -pm 1`, and enable nvidia-persistenced to keep it so",
        )
    elif those(lambda card: card.persistence is True):
        yield Finding("persistence", "ok", "on")
