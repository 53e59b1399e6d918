"""What is wrong with a spec, and where."""

from collections.abc import Iterable
from dataclasses import dataclass

from contrun.errors import UsageError

MAX_PROBLEMS = 100
"""More than this many means that the file is not a spec at all, so reading stops."""

RETYPE = "retype it: text copied from a web page or a document often has such characters"


@dataclass(frozen=True)
class Place:
    file: str | None = None  # also `--set KEY`; None for data given in Python
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file or ""


@dataclass(frozen=True)
class Problem:
    place: Place
    key: str  # such as `volumes[0]`; empty for the file as a whole
    message: str
    fix: str

    @property
    def summary(self) -> str:
        return escaped(": ".join(part for part in (str(self.place), self.key, self.message) if part))

    @property
    def advice(self) -> str:
        return "\n".join(map(escaped, self.fix.split("\n")))

    @property
    def warning(self) -> str:
        return f"{self.summary}; {self.advice}"

    def __str__(self) -> str:
        return f"{self.summary}\n  fix: {self.advice}"


class Mistake(ValueError):
    """A bad value, raised by code that doesn't know where the value stands."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(escaped(message))
        self.message = message
        self.fix = fix

    def at(self, place: Place, key: str = "") -> Problem:
        return Problem(place, key, self.message, self.fix)


class SpecError(UsageError):
    """Every problem of one spec: file by file, in the order of their lines."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        unique = list(dict.fromkeys(problems))[:MAX_PROBLEMS]
        files = list(dict.fromkeys(one.place.file for one in unique))
        self.problems = sorted(unique, key=lambda one: (files.index(one.place.file), one.place.line or 0))
        if len(unique) == 1:
            super().__init__(unique[0].summary, unique[0].advice)
        else:
            count = f"at least {MAX_PROBLEMS}" if len(unique) == MAX_PROBLEMS else len(unique)
            super().__init__("\n".join([f"the spec has {count} problems", *map(str, self.problems)]))


def escaped(text: str) -> str:
    """The text with control and invisible characters spelt out, so that they show and do nothing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = "" if value is None else str(value)
    return f"'{text}'" if len(text) <= 80 else f"'{text[:77]}...'"
