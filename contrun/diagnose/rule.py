"""What a rule is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from contrun.diagnose.facts import Facts
from contrun.store.outcome import Cause, Retry

Scope = Literal["decided", "hung", "broke", "failed", "exited"]
"""Which endings a rule looks at.

decided: contrun or the machine ended it, and gave the rule's cause.
hung: the watchdog ended it.
broke: it failed or hung; a hang's log counts only if some process or thread of it died.
failed: it failed, or hung after a crash.
exited: it exited with 0.
"""

FIX = "After a fix, go on from the run's files: {fixed}"
PROMPT_ADVICE = (
    "A job has no keyboard. Give the answer with a flag, or pipe it in: `yes | COMMAND`.",
    FIX,
)
SAME_CALLS = (
    "All ranks must make the same collective calls in the same order, with the same shapes. A skipped batch, "
    "uneven batch counts and work done only on rank 0 are the usual reasons."
)
UNRESOLVED_ADVICE = (
    "With `network: none` only localhost resolves, and not {offline_host}.",
    "On one machine, give torchrun --master_addr 127.0.0.1, or set MASTER_ADDR to that, in place of "
    "{master_host}. Across machines, use a name or address that each can reach.",
    "Check the spelling of {server_host} and any proxy settings, or download the files first and mount them.",
)


@dataclass(frozen=True)
class Rule:
    """`summary` and `advice` name values from `words`, and `{line}`, the line that `log` matched.

    The first summary whose values are all known is used. Advice with an unknown value is left out.
    """

    name: str
    cause: Cause
    scope: Scope
    retry: Retry
    summary: tuple[str, ...]
    advice: tuple[str, ...] = ()
    log: str | None = None  # must match the final error
    when: Callable[[Facts], object] | None = None  # must hold as well
