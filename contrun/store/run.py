"""One run's folder, for reading. docs/architecture.md describes the layout."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contrun.base.machine import host_name
from contrun.base.records import from_data
from contrun.errors import ContrunError
from contrun.spec.capabilities import CAPABILITIES
from contrun.store import events, journal
from contrun.store.durable import read_json
from contrun.store.state import RunState

if TYPE_CHECKING:
    from contrun.spec.model import Spec
    from contrun.store.home import Home

FORMAT = 1
CLUSTER = "@slurm"  # in place of a host's name


@dataclass(frozen=True)
class Record:
    """What was submitted. It never changes."""

    id: str
    name: str
    submission: str  # shared by the runs of one matrix
    created: float
    host: str
    user: str
    spec: Mapping[str, Any]  # a Spec, as data
    format: int = FORMAT
    version: str = ""  # of contrun
    index: int = 0  # within the submission
    source: str | None = None  # the spec file
    engine: str | None = None  # the Docker endpoint
    lock_folder: str | None = None
    fingerprint: str = ""  # of specs and code, to tell a twin
    image: str | None = None  # the image's id, where nothing had to be pulled or built first
    cuda: str | None = None
    # The frozen code: its `folder` within the submission's, `hash`, `files`, `size` and `commit`.
    # FOLDER.json beside it is the whole Frozen, with the uncommitted changes.
    code: Mapping[str, Any] | None = None
    after: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # name: run ids
    warnings: tuple[str, ...] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)  # for a rerun or an import


@dataclass(frozen=True)
class Private:
    """What must never leave the run's one 0600 file."""

    environment: Mapping[str, str] = field(default_factory=dict)  # the submitter's, secrets included
    notify: tuple[str, ...] = ()


class Run:
    def __init__(self, home: "Home", run_id: str) -> None:
        self.home, self.id = home, run_id
        self.path = home.path / "runs" / run_id

    def __repr__(self) -> str:
        return f"Run({self.id})"

    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @cached_property
    def record(self) -> Record:
        data = read_json(self.path / "run.json")
        if data is None:
            raise ContrunError(f"run {self.id} is gone, or {self.path / 'run.json'} is damaged")
        if data["format"] > FORMAT:
            raise ContrunError(
                f"run {self.id} was stored by contrun {data.get('version')}", "upgrade contrun"
            )
        return from_data(Record, data)

    @cached_property
    def spec(self) -> "Spec":
        """The spec in force: the submitted one, unless `resume --set` has changed it."""
        from contrun.spec.model import Spec

        return from_data(Spec, read_json(self.path / "spec.json") or self.record.spec)

    @property
    def label(self) -> str:
        return f"{self.record.name} ({self.id})"

    @property
    def on_cluster(self) -> bool:
        return self.record.spec.get("slurm") is not None

    @property
    def scheduler(self) -> str:
        """Whose queue it waits in: see `Home.queue`."""
        return CLUSTER if self.on_cluster else self.record.host

    @property
    def owned_here(self) -> bool:
        """Whether this host's dispatcher looks after the run. Other hosts only read and leave requests."""
        return self.record.host == host_name()

    def private(self) -> Private:
        return from_data(Private, read_json(self.path / "private.json") or {})

    def state(self) -> RunState:
        """Replay the journal. Each call reads it again."""
        record = self.record
        state = RunState(since=record.created, image=record.image, cuda=record.cuda)
        state.prepared = bool(record.image) or not CAPABILITIES[record.spec["runtime"]].has_images
        state.warnings = {f"submission-{index}": text for index, text in enumerate(record.warnings)}
        for entry in journal.read(self.journal_folder):
            state.apply(entry)
        return state

    def live(self) -> dict[str, Any]:
        """The supervisor's latest `Context.live`: step, loss and the like. It outlasts the run."""
        return read_json(self.path / "live.json") or {}

    @property
    def journal_folder(self) -> Path:
        return self.path / "journal"

    @property
    def submission_folder(self) -> Path:
        return self.home.path / "submissions" / self.record.submission

    def frozen_code(self, state: RunState | None = None) -> Path | None:
        """The code as submitted or, given the state, as `resume --code` last replaced it."""
        if replaced := state and state.latest(events.CodeReplaced):
            return self.submission_folder / replaced.folder
        return self.submission_folder / str(self.record.code["folder"]) if self.record.code else None

    @property
    def preparation_log(self) -> Path:
        """The output of the pull, the build and `setup`."""
        return self.submission_folder / "prepare.log"

    @property
    def work(self) -> Path:
        """The folder that the job sees as /job."""
        code = self.spec.code
        if code and code.live:
            return Path(code.path)
        try:
            return self.path / os.readlink(self.path / "work.current")
        except OSError:
            return self.path / "work"

    @property
    def job_home(self) -> Path:
        """The folder that a container sees as its HOME."""
        return self.path / "home"

    def attempt_folder(self, number: int) -> Path:
        """For contrun's own files about one attempt. The job can't write here."""
        return self.path / "attempts" / str(number)
