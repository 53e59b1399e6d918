"""The NVIDIA driver, the cards' modes and health, and what a reload of systemd would do to a running job."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from contrun.doctor.docker import Engine
from contrun.doctor.finding import Finding
from contrun.gpu.cards import Card, Reading
from contrun.gpu.quarantine import Quarantine

_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"


@dataclass(frozen=True)
class Toolkit:
    """What NVIDIA's container toolkit has left on this machine."""

    hook: bool = False
    cdi: bool = False  # its CDI hook and a list of devices
    char_links: bool = False  # /dev/char has the links by which systemd knows the cards

    @classmethod
    def look(cls) -> "Toolkit":
        specs = [path for folder in ("/etc/cdi", "/var/run/cdi") for path in Path(folder).glob("nvidia*")]
        return cls(
            hook=shutil.which("nvidia-container-runtime-hook") is not None,
            cdi=bool(specs and shutil.which("nvidia-cdi-hook")),
            char_links=Path("/dev/char/195:255").exists(),
        )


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


def reload_trap(engine: Engine, toolkit: Toolkit) -> Finding:
    """systemd rebuilds a container's list of devices from what it was told, and a hook never tells it."""
    version = tuple(map(int, re.findall(r"\d+", str(engine.version.get("Version")))[:2]))
    if engine.info.get("CgroupDriver") != "systemd":
        return Finding("systemd_reload", "ok", "systemd doesn't manage the containers' devices")
    through_cdi = engine.podman or (toolkit.cdi and version >= (29, 2))
    if through_cdi and toolkit.char_links:
        return Finding("systemd_reload", "ok", "cards are granted through CDI, which outlasts a reload")
    return Finding(
        "systemd_reload",
        "warning",
        "`systemctl daemon-reload`, which package upgrades run, can take the cards from running containers "
        '("Failed to initialize NVML: Unknown Error")',
        "have `nvidia-ctk system create-dev-char-symlinks --create-all` run as root at each boot"
        if through_cdi
        else 'have an administrator add "exec-opts": ["native.cgroupdriver=cgroupfs"] to '
        "/etc/docker/daemon.json, and restart Docker",
    )
