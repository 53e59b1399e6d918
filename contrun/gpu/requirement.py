"""NVIDIA_REQUIRE_CUDA, by which an image says what it runs on: spaces mean "or", and commas "and"."""

import operator
import re

from contrun.gpu.cards import Card, Reading

_CONDITION = re.compile(r"(\w+)(<=|>=|!=|<|>|=)(.+)")
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Some images list these, but on them the newer libraries fail with CUDA's error 804.
_CONSUMER_BRANDS = ("geforce", "geforcertx", "titan", "titanrtx")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.sub(r"(\.0+)+$", "", version).split(".")))


def _holds(condition: str, facts: dict[str, str | None]) -> bool:
    """What the driver doesn't tell is given the benefit of the doubt."""
    match = _CONDITION.fullmatch(condition.lower())
    if match is None or match[1] not in facts:
        return False
    fact, compare = facts[match[1]], _COMPARISONS[match[2]]
    if fact is None:
        return True
    try:
        return bool(
            compare(fact, match[3]) if match[1] == "brand" else compare(_numbers(fact), _numbers(match[3]))
        )
    except ValueError:
        return False


def forward_compatible(requirement: str, reading: Reading, card: Card) -> bool:
    """Whether the image accepts this driver and card, so that it can bring its own newer CUDA driver."""
    arch = card.capability and "{}.{}".format(*card.capability)
    facts = {"cuda": reading.cuda, "driver": reading.driver, "brand": card.brand, "arch": arch}
    return card.brand not in _CONSUMER_BRANDS and any(
        all(_holds(condition, facts) for condition in alternative.split(",") if condition)
        for alternative in requirement.split()
    )
