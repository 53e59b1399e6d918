"""What a run's journal adds up to. Times are seconds since the epoch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from contrun.base.machine import Process, boot_id, host_name
from contrun.store import events
from contrun.store.events import Event
from contrun.store.journal import Entry
from contrun.store.outcome import Aftermath, Cause, CheckpointEntry, Decision, Ending, Outcome, State

E = TypeVar("E", bound=Event)

FINAL: tuple[State, ...] = ("succeeded", "failed", "stopped")

NEXT: Mapping[State, tuple[State, ...]] = {
    "queued": ("queued", "starting", "running", "stopping", "retrying", *FINAL),
    "starting": ("queued", "starting", "running", "stopping", "retrying", *FINAL),
    "running": ("queued", "running", "stopping", "retrying", *FINAL),
    "stopping": ("queued", "stopping", "retrying", *FINAL),
    "retrying": ("queued", "starting", "retrying", "failed", "stopped"),
    "succeeded": ("queued",),
    "failed": ("queued",),
    "stopped": ("queued",),
}


@dataclass
class Attempt:
    number: int
    created: float  # when the intent to start it was written
    host: str
    boot: str
    gpus: tuple[str, ...] = ()
    image: str | None = None
    resumed_from: str | None = None
    launch: Mapping[str, Any] = field(default_factory=dict)  # a Launch, as data
    container: str | None = None
    root: Process | None = None  # the top of the job's process tree
    started: float | None = None
    ending: Ending | None = None
    ending_at: float | None = None
    ended: float | None = None
    exit_code: int | None = None
    seconds: float = 0  # running time, known once it has ended
    wrote_files: bool | None = None  # looked up only for a failure under `resume.mode` auto
    lost_power: bool = False  # its machine went down before its end was seen, so its files may end in NULs
    outcome: Outcome | None = None
    aftermath: Aftermath = field(default_factory=Aftermath)
    cleared: bool = False  # checkpointed, and its container removed or kept
    kept: bool = False  # its container stays, with files that the job wrote in it
    decision: Decision | None = None
    decided: float | None = None
    followed: bool = False  # the decision has sent the run back to the queue, or ended it

    def on_this_boot(self) -> bool:
        return self.host == host_name() and self.boot == boot_id()


@dataclass
class RunState:
    state: State = "queued"
    reason: str = ""
    since: float | None = None
    exit_code: int | None = None
    cause: Cause | None = None
    prepared: bool = False
    image: str | None = None  # the id that every attempt starts from, commits aside
    cuda: str | None = None  # that image's CUDA version
    gpus: tuple[str, ...] | None = None  # None until the queue admits the run
    vacated: bool = False  # no attempt will follow, so its GPUs, CPUs and memory are free for others
    supervisor: Process | None = None
    supervisor_host: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    reopened_after: int = 0  # attempts that came before the latest `contrun resume`
    reopened_from: str | None = None  # its --from; it applies to attempt `reopened_after + 1`
    checkpoints: list[CheckpointEntry] = field(default_factory=list)  # oldest first
    warnings: dict[str, str] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)  # as stored, with those of unknown kinds

    @classmethod
    def replay(cls, entries: Iterable[Entry]) -> "RunState":
        state = cls()
        for entry in entries:
            state.apply(entry)
        return state

    @property
    def finished(self) -> bool:
        return self.state in FINAL

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def running_attempt(self) -> Attempt | None:
        last = self.last
        return last if last and last.started is not None and last.ended is None else None

    @property
    def ever_taken(self) -> list[CheckpointEntry]:
        """All checkpoints as last noted, also those that have been removed."""
        return list({one.checkpoint.id: one.checkpoint for one in self.every(events.Checkpointed)}.values())

    @property
    def reopenings(self) -> list[float]:
        """The time of each `contrun resume`."""
        return [one.at for one in self.every(events.Entered) if one.reopened]

    def running_time(self, now: float) -> float:
        return sum(
            now - one.started if one.started and not one.ended else one.seconds for one in self.attempts
        )

    def every(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def latest(self, kind: type[E]) -> E | None:
        return next((event for event in reversed(self.events) if isinstance(event, kind)), None)

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        if event := events.parse(entry):
            self.events.append(event)
            self._apply_to_run(event)
            self._apply_to_attempts(event)

    def _apply_to_run(self, event: Event) -> None:
        match event:
            case events.Entered():
                self.state, self.reason, self.since = event.state, event.reason, event.at
                self.exit_code, self.cause = event.exit_code, event.cause
                if self.state == "queued" or self.finished:
                    self.gpus = self.supervisor = None
                    if self.last:
                        self.last.followed = True
                if event.reopened:
                    self.reopened_after, self.reopened_from = len(self.attempts), event.reopened["from"]
            case events.Prepared():
                self.prepared, self.image, self.cuda = True, event.image, event.cuda
            case events.Unprepared():
                self.prepared = False
            case events.Granted():
                self.gpus, self.vacated = event.gpus, False
            case events.Vacated():
                self.vacated = True
            case events.Supervised():
                self.supervisor, self.supervisor_host = event.process, event.host
            case events.Warned(key, None):
                self.warnings.pop(key, None)
            case events.Warned(key, str(text)):
                self.warnings[key] = text
            case events.Checkpointed(checkpoint):
                known = {one.id: one for one in self.checkpoints}
                self.checkpoints = list({**known, checkpoint.id: checkpoint}.values())
            case events.CheckpointRemoved():
                self.checkpoints = [one for one in self.checkpoints if one.id != event.id]

    def _apply_to_attempts(self, event: Event) -> None:
        last = self.last
        match event:
            case events.Attempted():
                fields = (event.host, event.boot, event.gpus, event.image, event.resumed_from, event.launch)
                self.attempts.append(Attempt(event.number, event.at, *fields))
            case events.Withdrawn(number):
                self.attempts = [one for one in self.attempts if one.number != number]
            case events.Cleared(number, kept):  # a container that was kept can be cleared much later
                for attempt in (one for one in self.attempts if one.number == number):
                    attempt.cleared, attempt.kept = True, kept
            case _ if last and getattr(event, "number", None) == last.number:
                _apply_to_attempt(last, event)


def _apply_to_attempt(attempt: Attempt, event: Event) -> None:
    match event:
        case events.Created():
            attempt.container = event.container
        case events.Started():
            attempt.started, attempt.root = event.started, event.root
        case events.EndRequested():
            attempt.ending, attempt.ending_at = event.ending, event.at
        case events.Ended():
            attempt.ended, attempt.seconds, attempt.outcome = event.ended, event.seconds, event.outcome
            attempt.exit_code, attempt.wrote_files = event.exit_code, event.wrote_files
            attempt.lost_power = event.lost_power
        case events.FilesExamined():
            attempt.aftermath = event.aftermath
        case events.Decided():
            attempt.decision, attempt.decided = event.decision, event.at
