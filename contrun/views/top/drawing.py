"""What `top` shows, as styled text. A job's text only becomes a Text, which is never parsed as markup."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from rich.table import Table
from rich.text import Text

from contrun.base.text import printable
from contrun.base.units import format_duration, format_size
from contrun.diagnose.explanation import Explanation
from contrun.diagnose.render import render
from contrun.diagnose.summary import FIGURES, Summary, figures, loss_text, params_text
from contrun.gpu.occupancy import Holder, Occupancy
from contrun.report.trends import gpu_use
from contrun.store.outcome import State
from contrun.views.top.feed import Cards
from contrun.watch.metrics.recorder import Sample

GREEN, BLUE, YELLOW, RED, PURPLE, DIM = "#5fd787", "#5fafff", "#ffaf5f", "#ff5f5f", "#af87d7", "#949494"
_COLOURS: Mapping[State, str] = {
    "running": GREEN, "starting": GREEN, "stopping": YELLOW, "retrying": YELLOW,
    "queued": PURPLE, "succeeded": BLUE, "failed": RED, "stopped": DIM,
}  # fmt: skip
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ROOMY = 110  # columns from which the table has whole ids and sparklines
_SWEEP_NAME = 15  # in a narrower table, for a name and the values that tell its runs apart
_HUGE = 1e150  # a diverged loss must not overflow the scale
_MOST_OF_A_KIND = 30
_BOLD = "\0"


def sparkline(
    values: Sequence[float | None],
    width: int,
    rows: int = 1,
    low: float | None = None,
    high: float | None = None,
) -> str:
    """The newest on the right. Values are averaged to fit, and scaled to their own range by default."""
    count = min(len(values), width)
    parts = (
        values[index * len(values) // count : (index + 1) * len(values) // count] for index in range(count)
    )
    means = [
        fmean(known) if (known := [min(max(one, -_HUGE), _HUGE) for one in part if one is not None]) else None
        for part in parts
    ]
    shown = [one for one in means if one is not None] or [0]
    low, high = min(shown) if low is None else low, max(shown) if high is None else high
    tallest = 8 * rows - 3  # short of the top, or it would merge with the line above
    heights = [0 if one is None else 1 + round(tallest * (one - low) / (high - low or 1)) for one in means]
    return "\n".join(
        "".join(_BLOCKS[min(max(height - 8 * row, 0), 8)] for height in heights).rjust(width)
        for row in reversed(range(rows))
    )


def folded(runs: Sequence[Summary], selected: str | None) -> list[Summary]:
    """Only the head of a long queue and the last to finish, as a table of a thousand rows is slow to draw."""
    queued, finished = [run for run in runs if run.state == "queued"], [run for run in runs if run.finished]
    hidden = {run.id for kind in (queued, finished) for run in kind[_MOST_OF_A_KIND:]} - {selected}
    return [run for run in runs if run.id not in hidden]


def columns(width: int) -> list[str]:
    return ["ID", "NAME", "STATE", *FIGURES[:2], *["TREND"] * (width >= _ROOMY), *FIGURES[2:], "NOTE"]


def rows(
    runs: Sequence[Summary], losses: Mapping[str, Sequence[float | None]], now: float, width: int
) -> dict[str, list[Text]]:
    """The cells under `columns`, by run. Notes get the room that is left."""
    found = {run.id: _row(run, losses.get(run.id, ()), now, width) for run in runs}
    widths = [max(map(len, column)) + 2 for column in zip(columns(width), *found.values(), strict=True)]
    for cells in found.values():
        cells[-1].truncate(max(width - sum(widths[:-1]) - 5, 12), overflow="ellipsis")
    return found


def _row(run: Summary, losses: Sequence[float | None], now: float, width: int) -> list[Text]:
    roomy = width >= _ROOMY
    name = Text(f"{run.name} {params_text(run.params)}".strip())
    name.stylize(DIM, len(run.name))
    if run.params and not roomy:
        values = ",".join(run.params.values())
        name = Text(run.name)
        name.truncate(max(_SWEEP_NAME - 1 - len(values), 6), overflow="ellipsis")
        name.append(f" {values}", DIM)
    name.truncate(width // 5 if roomy else _SWEEP_NAME if run.params else 11, overflow="ellipsis")
    step, loss, *rest = map(Text, figures(run, now, brief=not roomy))
    loss.stylize(RED if run.loss != run.loss else "")
    trend = [Text(sparkline(losses, 10), DIM if run.finished else BLUE)] * roomy
    note = Text(run.warnings[0], YELLOW) if run.warnings and not run.reason else Text(run.reason, DIM)
    state = Text(
        run.state + "!" * bool(run.warnings),
        YELLOW if run.warnings and not run.finished else _COLOURS[run.state],
    )
    return [Text(run.id if roomy else run.id[:6], DIM), name, state, step, loss, *trend, *rest, note]


def cards(found: Cards, width: int) -> Text:
    if found.problem:
        return Text(found.problem, RED)
    table = [_card(one, found.uses.get(one.card.uuid, ()), width >= _ROOMY) for one in found.cards]
    for column in zip(*table, strict=True):
        widest = max(map(len, column))
        for cell in column:
            cell.align("left", widest)
    lines = [Text("  ").join(cells) for cells in table]
    for line in lines:
        line.rstrip()
        line.truncate(width - 4, overflow="ellipsis")
    return Text("\n").join(lines)


def _card(one: Occupancy, uses: Sequence[float | None], roomy: bool) -> list[Text]:
    card, used, total = one.card, one.card.memory_used or 0, one.card.memory_total
    filled = round(10 * used / total) if total else 0
    memory = Text.assemble(("━" * filled, BLUE), ("━" * (10 - filled), "#444444"), " ") if roomy else Text()
    memory.append(f"{format_size(used)}/{format_size(total)}" if total else "-")
    hot = set(card.throttle) - {"power"}
    holders = (
        Text(", ".join(map(_holder, one.holders))) if one.holders else Text("" if card.mig else "free", DIM)
    )

    def figure(value: float | None, unit: str, style: str = "") -> Text:
        return Text(("-" if value is None else f"{value:.0f}{unit}").rjust(4), style)

    return [
        Text(card.label, "bold"),
        *[Text(printable(card.name).removeprefix("NVIDIA ").removeprefix("GeForce "), DIM)] * roomy,
        Text(sparkline(uses[-(20 if roomy else 10) :], 20 if roomy else 10, low=0, high=100), GREEN),
        figure(card.utilisation, "%"),
        memory,
        figure(card.temperature, "°C", RED if hot else ""),
        figure(card.power, "W"),
        Text(one.problem.removeprefix("is ").partition(" (`")[0], RED) if one.problem else holders,
    ]


def _holder(holder: Holder) -> str:
    return printable(
        f"{holder.lease.name} ({holder.lease.run[:6]}, {holder.user})" if holder.lease else str(holder)
    )


def trends(samples: Sequence[Sample], width: int, rows: int) -> Table:
    """A sparkline of each figure that the selected run has, under its last value."""
    wanted: list[tuple[str, list[float | None], Callable[[float], str], str, float | None, float | None]] = [
        ("loss", [one.loss for one in samples], loss_text, BLUE, None, None),
        ("GPU", list(map(gpu_use, samples)), "{:.0f}%".format, GREEN, 0, 100),
        ("memory", [one.memory for one in samples], format_size, PURPLE, 0, None),
        (
            "CPU",
            [one.cpu for one in samples],
            "{:.1f} cores".format,
            YELLOW,
            0,
            max([1, *(one.cpu or 0 for one in samples)]),
        ),
    ]
    wanted = [one for one in wanted if any(value is not None for value in one[1])]
    each, cells = (width - 2 * (len(wanted) - 1)) // max(len(wanted), 1), []
    for label, values, words, colour, low, high in wanted:
        last = next(value for value in reversed(values) if value is not None)
        shown = "nan" if label == "loss" and samples[-1].nan else words(last)
        stretched = [value for value in values for _ in range(-(-each // len(values)))]
        line = sparkline(stretched, each, rows, low, high)
        cells.append(Text.assemble((f"{label} ", DIM), (shown, "bold"), "\n", (line, colour), no_wrap=True))
    table = Table.grid(padding=(0, 2))
    table.add_row(*cells)
    return table


def span(samples: Sequence[Sample]) -> str:
    seconds = samples[-1].time - samples[0].time if samples else 0
    return (
        f"last {format_duration(seconds if seconds < 60 else round(seconds / 60) * 60)}"
        if seconds >= 1
        else ""
    )


def why(found: Explanation, width: int) -> Text:
    lines = render(found, width, lambda text: _BOLD + text)
    return Text("\n").join(Text(line.replace(_BOLD, ""), "bold" if _BOLD in line else "") for line in lines)
