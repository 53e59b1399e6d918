"""What one check has to say."""

from dataclasses import dataclass
from typing import Literal

from contrun.errors import ContrunError

Level = Literal["ok", "note", "warning", "problem"]
"""A warning can cost a run some day; a problem keeps runs from working now."""


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str
    fix: str | None = None

    @classmethod
    def of(cls, check: str, error: ContrunError, level: Level = "problem") -> "Finding":
        return cls(check, level, error.message, error.fix)
