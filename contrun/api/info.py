"""A run as `inspect` and `ps --json` show it. Times are ISO 8601 in UTC."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from contrun.machine import host_name
from contrun.store.outcome import Cause, State
from contrun.store.run import Run
from contrun.store.state import Attempt, RunState
from contrun.units import format_time


@dataclass(frozen=True)
class AttemptInfo:
    number: int
    started: str
    ended: str | None
    exit_code: int | None
    cause: Cause | None
    gpus: tuple[str, ...]
    container: str | None
    resumed_from: str | None
    host: str


@dataclass(frozen=True)
class CheckpointInfo:
    id: str
    kind: Literal["volume", "commit"]
    created: str
    step: int | None


@dataclass(frozen=True)
class Progress:
    """What contrun has read from the job's output."""

    step: int | None
    total: int | None
    epoch: int | None
    epochs: int | None
    loss: float | str | None  # "nan" and "inf" are text, as JSON has no such numbers
    seconds_left: float | None
    last_progress: str | None


@dataclass(frozen=True)
class RunInfo:
    id: str
    name: str
    state: State
    reason: str
    exit_code: int | None
    cause: Cause | None
    gpus: tuple[str, ...]
    warnings: tuple[str, ...]
    supervisor_pid: int | None
    attempts: tuple[AttemptInfo, ...]
    checkpoints: tuple[CheckpointInfo, ...]
    progress: Progress
    submission: str
    params: Mapping[str, str]
    created: str
    ended: str | None
    host: str
    runtime: Literal["docker", "host"]
    image: str | None
    slurm_job: str | None

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")


def describe(runs: Iterable[Run]) -> list[RunInfo]:
    queues: dict[str, dict[str, Any]] = {}
    found = []
    for run in runs:
        if run.scheduler not in queues:
            queues[run.scheduler] = run.home.queue(run.scheduler)
        found.append(_describe(run, run.state(), queues[run.scheduler]))
    return found


def waiting_reason(run: Run, state: RunState, queue: Mapping[str, Any] | None = None) -> str:
    """Why a queued run waits, or "" while that is still being decided."""
    if state.gpus is not None or state.finished:
        return ""
    reason = (run.home.queue(run.scheduler) if queue is None else queue).get(run.id, "")
    return (
        "preparing its image"
        if not state.prepared and not (run.on_slurm and not state.latest("slurm"))
        else reason
    )


def _is_requeued(run: Run, state: RunState, queue: Mapping[str, Any]) -> bool:
    """Whether Slurm has taken the job back from a node that was lost before it could say so."""
    return run.id in queue and run.home.queue_file(run.scheduler).stat().st_mtime > state.events[-1]["at"] + 2


def _slurm_job(run: Run, state: RunState) -> str | None:
    if not run.on_slurm:
        return None
    from contrun.cluster import tickets

    ticket = tickets.read(run)
    return (ticket and ticket.job) or (state.latest("slurm") or {}).get("job")


def _describe(run: Run, state: RunState, queue: Mapping[str, Any]) -> RunInfo:
    record, supervisor = run.record, state.supervisor
    if supervisor and state.supervisor_host == host_name() and not supervisor.alive():
        supervisor = None
    reason = (waiting_reason(run, state, queue) if state.state == "queued" else "") or state.reason
    reason = (not state.finished and state.warnings.get("waiting")) or reason
    if run.on_slurm and state.gpus is not None and _is_requeued(run, state, queue):
        state.state, state.gpus, supervisor, reason = "queued", None, None, queue[run.id]
    return RunInfo(
        id=run.id,
        name=record.name,
        state=state.state,
        reason=reason,
        exit_code=state.exit_code,
        cause=state.cause,
        gpus=state.last.gpus if state.finished and state.last else state.gpus or (),
        warnings=tuple(state.warnings.values()),
        supervisor_pid=supervisor.pid if supervisor else None,
        attempts=tuple(map(_attempt, state.attempts)),
        checkpoints=tuple(
            CheckpointInfo(one.id, one.kind, format_time(one.created), one.step) for one in state.checkpoints
        ),
        progress=_progress(run.live() if state.attempts else {}, state),
        submission=record.submission,
        params=record.spec.get("params", {}),
        created=format_time(record.created),
        ended=_time(state.since if state.finished else None),
        host=state.last.host if state.last else record.host,
        runtime=record.spec["runtime"],
        image=state.image,
        slurm_job=_slurm_job(run, state),
    )


def _time(epoch: float | None) -> str | None:
    return None if epoch is None else format_time(epoch)


def _attempt(attempt: Attempt) -> AttemptInfo:
    return AttemptInfo(
        number=attempt.number,
        started=format_time(attempt.started or attempt.created),
        ended=_time(attempt.ended),
        exit_code=attempt.exit_code,
        cause=attempt.outcome.cause if attempt.outcome else None,
        gpus=attempt.gpus,
        container=attempt.container,
        resumed_from=attempt.resumed_from,
        host=attempt.host,
    )


def time_left(live: Mapping[str, Any], state: RunState) -> float | None:
    """Seconds at the present pace. A job that has stopped moving has none."""
    moving = state.state == "running" and not state.warnings.keys() & {"hang", "quiet", "paused"}
    return live.get("eta") if moving else None


def _progress(live: Mapping[str, Any], state: RunState) -> Progress:
    loss = "nan" if live.get("nan") else live.get("loss")
    if isinstance(loss, float) and loss - loss != 0:
        loss = str(loss)
    counters = (live.get("step"), live.get("total"), live.get("epoch"), live.get("epochs"))
    return Progress(*counters, loss, time_left(live, state), _time(live.get("last_progress")))
