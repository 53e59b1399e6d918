"""A run's samples as flat rows, for a spreadsheet or pandas."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from contrun.base.units import format_time
from contrun.store.run import Run
from contrun.watch.metrics.recorder import GpuSample, Sample, read_samples

_FIRST = ("run", "time", "attempt", "epoch", "step", "loss", "nan")
_OWN = [*_FIRST, *(one.name for one in fields(Sample) if one.name not in (*_FIRST, "gpus"))]
_CARD = [one.name for one in fields(GpuSample)]


def columns(runs: Sequence[Run]) -> list[str]:
    """Known before any sample is read, so that a large sweep can be written as it is read."""
    cards = max((len(attempt.gpus) for run in runs for attempt in run.state().attempts), default=0)
    params = [f"param_{key}" for key in runs[0].spec.params]
    return [*_OWN, *params, *(f"gpu{slot}_{name}" for slot in range(cards) for name in _CARD)]


def rows(run: Run, attempt: int | None = None, since: float = 0) -> Iterator[dict[str, Any]]:
    """`gpu0` is the job's first card, whichever of the machine's that was at the time."""
    params = {f"param_{key}": value for key, value in run.spec.params.items()}
    for sample in read_samples(run):
        if sample.time >= since and attempt in (None, sample.attempt):
            row = {**vars(sample), "run": run.id, "time": format_time(sample.time), **params}
            del row["gpus"]
            for slot, gpu in enumerate(sample.gpus):
                card = {**vars(gpu), "throttled": " ".join(gpu.throttled)}
                row |= {f"gpu{slot}_{name}": value for name, value in card.items()}
            yield row
