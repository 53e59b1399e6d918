"""Answers to a user's questions that lie in the samples: is the GPU busy, is memory leaking? Pure."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean, median

from contrun.base.units import format_duration, format_size
from contrun.watch.metrics.recorder import Sample

_LOW_USE = 50
_PARTS = 6
_SHORTEST = 300  # seconds of samples before a trend means anything
_LEAST_GROWTH = 32 << 20


def gpu_use(sample: Sample) -> float | None:
    uses = [gpu.use for gpu in sample.gpus if gpu.use is not None]
    return fmean(uses) if uses else None


def power(sample: Sample) -> float | None:
    draws = [gpu.power for gpu in sample.gpus if gpu.power is not None]
    return sum(draws) if draws else None


def integral(samples: Sequence[Sample], figure: Callable[[Sample], float | None]) -> tuple[float, float]:
    """A figure summed over time, and the seconds for which it is known. Old samples lie further apart."""
    total = seconds = 0.0
    for before, sample in pairwise(samples):
        if (
            before.attempt == sample.attempt
            and sample.time > before.time
            and (value := figure(sample)) is not None
        ):
            total += value * (sample.time - before.time)
            seconds += sample.time - before.time
    return total, seconds


def mean(samples: Sequence[Sample], figure: Callable[[Sample], float | None]) -> float | None:
    total, seconds = integral(samples, figure)
    return total / seconds if seconds else None


def remarks(samples: Sequence[Sample]) -> Iterator[str]:
    use, cpu = mean(samples, gpu_use), mean(samples, lambda sample: sample.cpu)
    if use is not None and use < _LOW_USE:
        disk = format_size(mean(samples, lambda sample: sample.read) or 0)
        yield (
            f"GPU use averaged only {use:.0f}%, while the job used {cpu or 0:.1f} CPU cores and read "
            f"{disk}/s from disk. `contrun profile` on a live run shows what the GPU waits for."
        )
    hot = mean(samples, lambda sample: any(set(gpu.throttled) - {"power"} for gpu in sample.gpus))
    if hot and hot >= 0.02:
        hottest = max(gpu.temperature or 0 for sample in samples for gpu in sample.gpus)
        yield f"Heat or its power supply slowed a GPU for {hot:.0%} of the time, at up to {hottest:.0f} °C."
    attempts = (list(group) for _, group in groupby(samples, lambda sample: sample.attempt))
    longest = max(attempts, key=lambda own: own[-1].time - own[0].time, default=[])
    if remark := _memory([sample for sample in longest if sample.memory is not None]):
        yield remark


def _memory(samples: Sequence[Sample]) -> str | None:
    """It leaks if it is higher in each part of the time than in the one before, leaving out the start."""
    if not samples or (length := samples[-1].time - samples[0].time) < _SHORTEST:
        return None
    parts = groupby(samples, lambda one: min(int((one.time - samples[0].time) / length * _PARTS), _PARTS - 1))
    levels = [median(one.memory or 0 for one in part) for _, part in parts][1:]
    if len(levels) != _PARTS - 1:
        return None
    growth, during = (
        levels[-1] - levels[0],
        f"over the {format_duration(length)} of attempt {samples[0].attempt}",
    )
    if all(after > before for before, after in pairwise(levels)) and growth > max(
        _LEAST_GROWTH, levels[0] / 20
    ):
        hourly = growth / (length * (len(levels) - 1) / _PARTS) * 3600
        return f"Memory grew steadily, by {format_size(hourly)} an hour {during}. That looks like a leak."
    return f"Memory showed no steady growth {during}."
