"""What a run's journal adds up to. Times are seconds since the epoch.

Events that this module doesn't know stay in `RunState.events` for whoever wrote them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from contrun.machine import Process, boot_id, host_name
from contrun.records import from_data
from contrun.store.journal import Event
from contrun.store.outcome import Cause, Decision, Ending, Outcome, State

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


@dataclass(frozen=True)
class CheckpointEntry:
    """A complete checkpoint. It is journalled only once its files are durable."""

    id: str
    kind: Literal["volume", "commit"]
    created: float
    attempt: int
    step: int | None = None
    size: int = 0
    detail: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Aftermath:
    """What a failed attempt's files showed."""

    saved: bool = False  # it wrote a new save
    shared: bool = False  # some checkpointed folder is a volume or a live folder
    other_file: str | None = None  # its error names this file, and none of the run's saves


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

    @classmethod
    def replay(cls, events: Iterable[Event]) -> "RunState":
        state = cls()
        for event in events:
            state.apply(event)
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

    def running_time(self, now: float) -> float:
        return sum(
            now - one.started if one.started and not one.ended else one.seconds for one in self.attempts
        )

    def latest(self, kind: str) -> Event | None:
        return next((event for event in reversed(self.events) if event["event"] == kind), None)

    def apply(self, event: Event) -> None:
        self.events.append(event)
        kind = event["event"]
        if kind == "attempt":
            self.attempts.append(from_data(Attempt, {**event, "created": event["at"]}))
        elif kind == "attempt_withdrawn":  # it never started
            self.attempts = [one for one in self.attempts if one.number != event["number"]]
        elif kind in ("container", "started", "ending", "ended", "aftermath", "cleared", "decided"):
            # A container that was kept can be cleared long after its attempt.
            for attempt in self.attempts if kind == "cleared" else self.attempts[-1:]:
                if attempt.number == event["number"]:
                    _apply_to_attempt(attempt, event)
        elif kind.startswith("checkpoint"):
            self._apply_to_checkpoints(event)
        else:
            self._apply_to_run(event)

    def _apply_to_run(self, event: Event) -> None:
        match event["event"]:
            case "state":
                self.state, self.reason, self.since = event["state"], event["reason"], event["at"]
                self.exit_code, self.cause = event.get("exit_code"), event.get("cause")
                if self.state == "queued" or self.finished:
                    self.gpus = self.supervisor = None
                    if self.last:
                        self.last.followed = True
                if "reopened" in event:
                    self.reopened_after, self.reopened_from = len(self.attempts), event["reopened"]["from"]
            case "prepared":
                self.prepared, self.image, self.cuda = True, event.get("image"), event.get("cuda")
            case "unprepared":
                self.prepared = False
            case "granted":
                self.gpus, self.vacated = tuple(event["gpus"]), False
            case "vacated":
                self.vacated = True
            case "supervisor":
                self.supervisor, self.supervisor_host = Process(*event["process"]), event["host"]
            case "warning" if event["text"] is None:
                self.warnings.pop(event["key"], None)
            case "warning":
                self.warnings[event["key"]] = event["text"]

    def _apply_to_checkpoints(self, event: Event) -> None:
        if event["event"] == "checkpoint":
            entry = from_data(CheckpointEntry, event)
            known = {one.id: one for one in self.checkpoints}
            self.checkpoints = list({**known, entry.id: entry}.values())
        elif event["event"] == "checkpoint_removed":
            self.checkpoints = [one for one in self.checkpoints if one.id != event["id"]]


def _apply_to_attempt(attempt: Attempt, event: Event) -> None:
    match event["event"]:
        case "container":
            attempt.container = event["container"]
        case "started":
            attempt.started = event["started"]
            attempt.root = Process(*event["root"]) if event["root"] else None
        case "ending":
            attempt.ending, attempt.ending_at = from_data(Ending, event["ending"]), event["at"]
        case "ended":
            attempt.ended, attempt.seconds = event["ended"], event["seconds"]
            attempt.exit_code, attempt.wrote_files = event["exit_code"], event.get("wrote_files")
            attempt.lost_power = event.get("lost_power", False)
            attempt.outcome = from_data(Outcome, event["outcome"])
        case "aftermath":
            attempt.aftermath = from_data(Aftermath, event["aftermath"])
        case "cleared":
            attempt.cleared, attempt.kept = True, event["kept"]
        case "decided":
            attempt.decision, attempt.decided = from_data(Decision, event["decision"]), event["at"]
