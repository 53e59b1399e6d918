"""What can entitle contrun to move a job's file. A guess is plain text, and so is none of these."""

from dataclasses import dataclass

from contrun.store.events import RollbackCause


class Damage(str):
    """What a format check found, worded to follow the file's path. Only `integrity` makes one."""


@dataclass(frozen=True)
class Experiment:
    """A rollback that contrun decided on. It moves sound files only in the run's own folders."""

    after: RollbackCause


@dataclass(frozen=True)
class Consent:
    """The user's `resume --from`."""


Grounds = Damage | Experiment | Consent


@dataclass(frozen=True)
class Move:
    reason: str  # worded to follow the file's path
    grounds: Grounds


def label(grounds: Grounds) -> str:
    """As the journal keeps it."""
    if isinstance(grounds, Experiment):
        return grounds.after
    return "format check" if isinstance(grounds, Damage) else "resume --from"
