"""Which cards a request could ever run on, busy or not."""

from collections.abc import Sequence

from contrun.base.units import format_size
from contrun.errors import ContrunError
from contrun.gpu.cards import Card, Reading
from contrun.gpu.compat import ImageCuda, image_support
from contrun.spec.model import Gpus

_LISTED = "`contrun gpus` lists the cards"


class Impossible(ContrunError):
    """No card of this machine will ever meet the request."""


class Unsupported(Impossible):
    """The image's CUDA runs on too few of the cards."""


class WrongMode(Impossible):
    """Too few cards are in the right compute mode. An administrator can change that."""


def plural(count: int) -> str:
    return f"{count} GPU" + "s" * (count != 1)


def named(card: Card, references: Sequence[str], reading: Reading) -> bool:
    """Whether a reference names this card or, for a slice, its parent."""
    parent = reading.card(card.mig_parent) if card.mig_parent else None
    return any(card.matches(one) or (parent is not None and parent.matches(one)) for one in references)


def eligible(request: Gpus, cuda: ImageCuda, reading: Reading) -> list[Card]:
    """The cards to choose from, sick ones included. Raises Impossible if they are too few."""
    need = max(request.count, 1)
    cards = _named_cards(request, reading)

    sized = [card for card in cards if (card.memory_total or float("inf")) >= (request.memory or 0)]
    if len(sized) < need:
        sizes = ", ".join(f"GPU {card.label} has {format_size(card.memory_total or 0)}" for card in cards)
        raise Impossible(
            f"the spec asks for {plural(need)} with {format_size(request.memory or 0)}, but {sizes}",
            "lower `gpus.memory`",
        )

    levels = [(card, image_support(cuda, reading, card)) for card in sized]
    supported = [card for card, one in levels if request.allow_unsupported or one.level != "unsupported"]
    if len(supported) < need:
        problem = next(one for _, one in levels if one.level == "unsupported")
        raise Unsupported(f"{problem.reason} (gpu_unsupported)", problem.fix)

    allowed = (None, request.compute_mode) if request.compute_mode else (None, "default", "exclusive")
    wrong = [card for card in supported if card.compute_mode not in allowed]
    if len(supported) - len(wrong) < need or (wrong and request.all and request.compute_mode):
        mode = request.compute_mode or "default"
        modes = ", ".join(f"GPU {card.label} is in {card.compute_mode} mode" for card in wrong)
        indices = ",".join(dict.fromkeys(str(card.index) for card in wrong))
        setting = "EXCLUSIVE_PROCESS" if mode == "exclusive" else "DEFAULT"
        asked = "its GPUs" if request.all else plural(need)
        raise WrongMode(
            f"the spec needs {asked} in {mode} compute mode, but {modes}",
            f"have an administrator run `sudo nvidia-smi -i {indices} -c {setting}` (a reboot undoes it)",
        )
    return [card for card in supported if card not in wrong]


def check_references(references: Sequence[str], reading: Reading, key: str | None = None) -> None:
    where = f", named in `{key}`" if key else ""
    for reference in references:
        found = [card for card in reading.cards if card.matches(reference)]
        if len({card.label for card in found if not card.lost}) > 1:
            raise Impossible(f"several GPUs match {reference!r}{where}", "write the whole UUID")
        if not found and not _may_be_nameless(reference, reading):
            have = ", ".join(card.label for card in reading.cards) or "none"
            raise Impossible(f"there is no GPU {reference!r}{where} (there are: {have})", _LISTED)


def _may_be_nameless(reference: str, reading: Reading) -> bool:
    """Whether a reference that matches nothing could mean a card too sick to give its UUID or its slices."""
    return not reference.isdigit() and not all(card.identified for card in reading.cards)


def _named_cards(request: Gpus, reading: Reading) -> list[Card]:
    check_references(request.ids, reading, "gpus.ids")
    usable = [card for card in reading.cards if not card.mig]
    if request.ids:
        cards = [card for card in usable if named(card, request.ids, reading)]
        if not all(any(card.matches(one) for card in reading.cards) for one in request.ids):
            cards += [card for card in usable if not card.identified and card not in cards]
    else:
        # A slice is a fraction of a card, so it is given only by name or where there is nothing else.
        whole = [card for card in usable if not card.mig_parent]
        cards = [card for card in usable if card in whole or named(card, request.prefer, reading)]
        cards = cards if whole else usable
    slices = [card for card in cards if card.mig_parent]
    if request.count != 1 and len(cards) > 1 and slices:
        cards = [card for card in cards if card not in slices]
        if len(cards) < max(request.count, 1):
            raise Impossible(
                "a job can use only one MIG slice, and the spec asks for more GPUs than there are whole ones",
                f"ask for one slice, as in `gpus: [{slices[0].uuid}]`",
            )
    left = [card for card in cards if not named(card, request.exclude, reading)]
    if len(left) < max(request.count, 1):
        have = f"this machine has {len(cards) or 'none'}"
        have = f"`gpus.ids` names {len(cards)}" if request.ids else have
        have = f"`gpus.exclude` leaves {len(left)}" if len(left) < len(cards) else have
        asked = "all GPUs" if request.all else plural(request.count)
        raise Impossible(f"the spec asks for {asked}, but {have}", f"ask for fewer; {_LISTED}")
    return left
