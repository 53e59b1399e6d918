"""Guessing from a job's output that it runs several trainings. That guess only ever spares a job.

Steps that restart with no epoch printed look like several trainings, so such a job's NaN only warns.
"""

import re

from contrun.watch.observed import Observed
from contrun.watch.output.progress import Reading

_ANNOUNCED = re.compile(
    r"\btrial[\s_#:=\[]{1,3}\d|\bnew study created\b"
    r"|\b(?:fold|seed|run|config(?:uration)?|candidate|experiment)[\s#:\[]{0,3}\d+ ?(?:/|of) ?\d",
    re.IGNORECASE,
)


class Trainings:
    """Sets `several_trainings` on an Observed."""

    def __init__(self, seen: Observed) -> None:
        self._seen = seen
        self._epoch = seen.epoch  # when the step counter last began
        self._with_loss = False

    def printed(self, line: str) -> None:
        self._seen.several_trainings |= bool(_ANNOUNCED.search(line))

    def epoch_read(self, epoch: int) -> None:
        """Call it before the Observed takes the epoch. Ranks may print theirs one apart."""
        seen = self._seen
        if seen.epoch is not None and epoch < seen.epoch:
            seen.several_trainings |= seen.epoch - epoch > 1 or seen.epoch == seen.epochs

    def step_read(self, reading: Reading, same_counter: bool) -> None:
        """Call it before the Observed takes the step. Within a training, steps restart only with an epoch."""
        seen = self._seen
        if not same_counter or seen.step is None or reading.step is None:
            self._epoch, self._with_loss = seen.epoch, False
        elif 2 * reading.step < seen.step or reading.step < seen.step == seen.total:
            trains = reading.loss is not None or not self._with_loss
            seen.several_trainings |= trains and seen.epoch == self._epoch
            self._epoch = seen.epoch
        self._with_loss |= reading.loss is not None
