"""The text of a verdict that ends nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from contrun.base.units import format_duration
from contrun.watch import describe
from contrun.watch.evidence import JobProcess
from contrun.watch.hangs.verdict import Verdict
from contrun.watch.observed import Observed


class HangWarning:
    """Each change is a journal line, so the text is renewed only with the verdict, or as the time doubles."""

    def __init__(self, may_end: bool) -> None:
        self._may_end = may_end
        self._key: object = None
        self._text = ""

    def text(self, verdict: Verdict, processes: Sequence[JobProcess], seen: Observed, printing: bool) -> str:
        doublings = int(math.log2(max(verdict.lasted / verdict.threshold, 1)))
        key = (
            replace(verdict, lasted=0, threshold=0, limit=None),
            doublings,
            seen.last_advance,
            not processes,
        )
        if key != self._key:
            seconds = verdict.threshold * 2.0**doublings
            self._key, self._text = key, self._write(verdict, processes, seen, printing, seconds)
        return self._text

    def _write(
        self,
        verdict: Verdict,
        processes: Sequence[JobProcess],
        seen: Observed,
        printing: bool,
        seconds: float,
    ) -> str:
        if verdict.tier is None:
            name, count = ("epoch", seen.epoch) if seen.step is None else ("step", seen.step)
            what = "no progress" if count is None else f"the {name} has stood still at {count}"
            text = f"{what} for {format_duration(seconds)}, though the job "
            text += "keeps printing" if printing else "is active"
            return f"{text}: {describe.doing(processes)}" if processes else text
        text = describe.finding(verdict, processes, seconds)
        if verdict.hang:
            return f"the job looks hung, with {text}"
        if verdict.limit and self._may_end:
            return f"{text}; it will be ended if that lasts {format_duration(round(verdict.limit))}"
        return text
