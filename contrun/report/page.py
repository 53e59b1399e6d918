"""Reads a run or a sweep, and returns its report: one HTML file that needs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from contrun.base.text import screen_lines
from contrun.base.units import format_duration, format_size
from contrun.diagnose import summary as words
from contrun.diagnose.explain import explain
from contrun.diagnose.explanation import Explanation
from contrun.diagnose.summary import Summary, summaries
from contrun.report import accounting, incidents, plots, provenance, trends
from contrun.report.accounting import Use
from contrun.report.markup import fill
from contrun.repro.record import record_of
from contrun.store import events
from contrun.store.log import Log
from contrun.store.redact import redactor
from contrun.store.run import Run
from contrun.store.state import RunState
from contrun.watch import observed
from contrun.watch.metrics.recorder import Sample, read_samples

_LOG_LINES = 60
_LONGEST_LINE = 400
_LISTED_INCIDENTS = 300
_DIAGNOSES = 3
_PLOTTED_RUNS = 10


class Tile(NamedTuple):
    label: str
    value: str
    remark: str = ""
    share: float | None = None  # draws a bar


def report(runs: Sequence[Run], now: float) -> str:
    return _of_run(runs[0], now) if len(runs) == 1 else _of_sweep(runs, now)


def _of_run(run: Run, now: float) -> str:
    state, samples, (brief,) = run.state(), read_samples(run), summaries([run])
    seen = {one.number: observed.load(run, one.number) for one in state.attempts}
    spans = accounting.spans(state, seen, samples, now)
    totals = accounting.totals(state, spans)
    events, saves = incidents.incidents(state), incidents.checkpoints(state)
    times, curves = plots.of_run(samples, _card_names(state, brief))
    record, found = record_of(run), explain(run)
    return fill(
        "run.html",
        redactor(run),
        run=run.record,
        brief=brief,
        now=now,
        found=found,
        earlier=_earlier_faults(run, state, state.reason if state.finished else ""),
        tiles=list(_tiles(brief, state, samples, totals, len(saves), now)),
        remarks=list(trends.remarks(samples)),
        totals=totals,
        meanings=accounting.MEANINGS,
        events=events[-_LISTED_INCIDENTS:],
        unlisted=max(len(events) - _LISTED_INCIDENTS, 0),
        log=_log_tail(run, state),
        record=provenance.rows(record),
        texts=list(provenance.texts(record, redactor(run))),
        data={
            "times": times,
            "plots": curves,
            "spans": [(round(one.start, 2), round(one.end, 2), one.use, one.attempt) for one in spans],
            "meanings": dict(accounting.MEANINGS),
            "incidents": [one for one in events if one.level != "plain"],
            "checkpoints": [(round(one.time, 2), *one[1:]) for one in saves],
        },
    )


def _earlier_faults(run: Run, state: RunState, told: str) -> list[Explanation]:
    """The diagnoses of failures that the run went on from: the latest of each cause, up to a few."""
    latest = {
        one.outcome.cause: one.number
        for one in state.attempts
        if one.outcome and one.outcome.cause not in ("completed", "stopped") and one.outcome.summary != told
    }
    return [explain(run, number) for number in sorted(latest.values())[-_DIAGNOSES:]]


def _card_names(state: RunState, brief: Summary) -> dict[str, str]:
    indices = {one.gpu: str(one.index) for one in state.every(events.GpuFault)}
    indices |= zip(state.last.gpus if state.last else (), brief.cards, strict=False)
    if len(set(map(str, indices.values()))) < len(indices):  # the run has moved between machines
        return {}
    return {uuid: f"GPU {index}" for uuid, index in indices.items()}


def _log_tail(run: Run, state: RunState) -> str:
    if state.last is None:
        return ""
    text = redactor(run)(Log(run, state.last.number).tail().decode(errors="replace"))
    return "\n".join(line[:_LONGEST_LINE] for line in screen_lines(text.encode())[-_LOG_LINES:])


def _tiles(
    brief: Summary,
    state: RunState,
    samples: Sequence[Sample],
    totals: Mapping[Use, float],
    saves: int,
    now: float,
) -> Iterator[Tile]:
    if brief.step is not None:
        share = min(brief.step / brief.total, 1) if brief.total else None
        yield Tile("Step", f"{brief.step:,}", f"of {brief.total:,}" if brief.total else "", share)
    if brief.loss is not None:
        lowest = min((one.loss for one in samples if one.loss is not None), default=None)
        yield Tile(
            "Loss", words.loss_text(brief.loss), "" if lowest is None else f"lowest {words.loss_text(lowest)}"
        )
    attempts = f"{len(state.attempts)} attempt{'s' * (len(state.attempts) != 1)}"
    left = f"about {words.left_text(brief.left)} left" if brief.left else attempts
    yield Tile("Running time", format_duration(state.running_time(now)), left)
    if whole := sum(totals.values()):
        useful = totals.get("useful", 0)
        lost = f"{format_duration(whole - useful)} lost" if useful < whole else "no time lost"
        yield Tile("Useful work", f"{int(useful / whole * 1000) / 10:g}%", lost, useful / whole)
    if (use := trends.mean(samples, trends.gpu_use)) is not None:
        energy = trends.integral(samples, trends.power)[0] / 3.6e6
        yield Tile(
            "Mean GPU use",
            f"{use:.0f}%",
            f"{energy:,.{1 if energy >= 1 else 3}f} kWh" if energy else "",
            use / 100,
        )
    elif peak := max((one.memory or 0 for one in samples), default=0):
        yield Tile("Peak memory", format_size(peak))
    if saves:
        yield Tile("Checkpoints", f"{saves:,}", f"{len(state.checkpoints)} kept")


class Member(NamedTuple):
    brief: Summary
    seconds: float
    note: str


def _of_sweep(runs: Sequence[Run], now: float) -> str:
    by_id, briefs = {run.id: run for run in runs}, summaries(runs)
    ranked = words.by_loss(briefs)
    members = []
    for brief in {one.id: one for one in (*ranked, *briefs)}.values():
        run, redact = by_id[brief.id], redactor(by_id[brief.id])  # a parameter may itself be a key
        brief = brief._replace(params={key: redact(value) for key, value in brief.params.items()})
        note = redact(brief.reason or "; ".join(brief.warnings))
        members.append(Member(brief, run.state().running_time(now), note))
    plotted = [one.brief for one in members if one.brief.attempts][:_PLOTTED_RUNS]
    lines = [
        plots.Line(words.params_text(one.params) or one.id, read_samples(by_id[one.id])) for one in plotted
    ]
    tiles = [
        Tile(
            "Runs",
            f"{len(briefs):,}",
            words.state_counts(briefs),
            sum(one.finished for one in briefs) / len(briefs),
        )
    ]
    if ranked:
        tiles.append(
            Tile(
                "Lowest last loss",
                words.loss_text(ranked[0].loss),
                words.params_text(members[0].brief.params),
            )
        )
    attempts = sum(one.attempts for one in briefs)
    tiles.append(
        Tile("Running time", format_duration(sum(one.seconds for one in members)), f"{attempts:,} attempts")
    )
    record = record_of(by_id[members[0].brief.id])
    return fill(
        "sweep.html",
        redactor(by_id[record.id]),
        run=runs[0].record,
        finished=all(one.finished for one in briefs),
        now=now,
        tiles=tiles,
        members=members,
        plotted=[one.id for one in plotted],
        words=words,
        record=provenance.rows(record),
        texts=list(provenance.texts(record, redactor(by_id[record.id]))),
        data={"plots": plots.of_sweep(lines)},
    )
