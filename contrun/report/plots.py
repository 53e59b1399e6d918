"""Samples as the columns that the page's script plots. Pure.

The recorder caps its file, and columns are smaller than its lines, so one run needs no thinning here.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple

from contrun.report.trends import gpu_use
from contrun.watch.metrics.recorder import Sample

Figure = Callable[[Sample], float | None]
Plot = dict[str, Any]

_SWEEP_POINTS = 1500


def _brief(value: float | None, unit: str = "") -> float | None:
    if value is None or not isfinite(value):
        return None
    short = value if unit == "count" else float(f"{value:.5g}")
    return int(short) if abs(short) < 1e15 and short == int(short) else short


def _on_card(uuid: str, field: str) -> Figure:
    return lambda sample: next((getattr(gpu, field) for gpu in sample.gpus if gpu.uuid == uuid), None)


def of_run(samples: Sequence[Sample], card_names: Mapping[str, str]) -> tuple[list[float], list[Plot]]:
    """The times, and each plot that has anything to show."""
    rows: list[Sample] = []
    for sample in samples:
        if rows and sample.time <= rows[-1].time + 0.01:  # the clock was set back
            continue
        if rows and sample.attempt != rows[-1].attempt:  # an empty row breaks the line
            rows.append(Sample(rows[-1].time + 0.01, sample.attempt))
        rows.append(sample)
    uuids = dict.fromkeys(gpu.uuid for sample in rows for gpu in sample.gpus)

    def cards(field: str) -> dict[str, Figure]:
        return {card_names.get(uuid) or uuid[:12]: _on_card(uuid, field) for uuid in uuids}

    wanted: list[tuple[str, str, dict[str, Figure]]] = [
        ("Loss", "loss", {"loss": lambda one: one.loss}),
        (
            "Progress",
            "count",
            {"step": lambda one: one.step}
            if any(one.step for one in rows)
            else {"epoch": lambda one: one.epoch},
        ),
        ("GPU use", "%", cards("use")),
        ("GPU memory", "bytes", cards("memory")),
        ("GPU temperature", "°C", cards("temperature")),
        ("GPU power", "W", cards("power")),
        ("Memory", "bytes", {"memory": lambda one: one.memory, "/dev/shm": lambda one: one.shm}),
        ("CPU", "cores", {"in use": lambda one: one.cpu}),
        (
            "Disk and network",
            "bytes/s",
            {
                "read": lambda one: one.read,
                "written": lambda one: one.written,
                "network": lambda one: one.network,
            },
        ),
    ]
    plots = []
    for title, unit, figures in wanted:
        series = [
            {"label": label, "values": [_brief(figure(row), unit) for row in rows]}
            for label, figure in figures.items()
        ]
        # A card that read 0% throughout is news. A disk that did is not.
        keep = (lambda value: value is not None) if unit in ("%", "loss") else bool
        if series := [one for one in series if any(map(keep, one["values"]))]:
            plots.append({"title": title, "unit": unit, "series": series})
    return [round(row.time, 2) for row in rows], plots


class Line(NamedTuple):
    label: str
    samples: Sequence[Sample]


def of_sweep(lines: Sequence[Line]) -> list[Plot]:
    """Plots with a series for each run, each with its own `x`."""
    by_step = any(one.step for line in lines for one in line.samples) and all(
        before.attempt != after.attempt or (before.step or 0) <= (after.step or 0)
        for line in lines
        for before, after in pairwise(line.samples)
    )
    wanted: list[tuple[str, str, Figure, bool]] = [
        ("Loss", "loss", lambda one: one.loss, by_step),
        ("GPU use", "%", gpu_use, False),
        ("Memory", "bytes", lambda one: one.memory, False),
    ]
    plots = []
    for title, unit, figure, steps in wanted:
        series = []
        for line in lines:
            points = _points(line.samples, figure, steps)
            series.append({"label": line.label, "x": list(points), "values": list(points.values())})
        if any(one["x"] for one in series):
            plots.append(
                {"title": title, "unit": unit, "axis": "step" if steps else "elapsed", "series": series}
            )
    return plots


def _points(samples: Sequence[Sample], figure: Figure, by_step: bool) -> dict[float, float]:
    """Against the step or the running time. Steps that were done again count as they were last done."""
    points: list[tuple[float, float]] = []
    elapsed = 0.0
    for before, sample in zip([*samples[:1], *samples], samples, strict=False):
        elapsed += max(sample.time - before.time, 0) if before.attempt == sample.attempt else 0
        x, value = sample.step if by_step else round(elapsed), _brief(figure(sample))
        if x is not None and value is not None:
            while points and points[-1][0] >= x:
                points.pop()
            points.append((x, value))
    return dict([*points[:: len(points) // _SWEEP_POINTS + 1], *points[-1:]])
