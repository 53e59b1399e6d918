"""Writes new runs into the state folder. Each appears whole or not at all."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from contrun.base.records import to_data
from contrun.store.durable import sync_folder, write_json
from contrun.store.home import NEWEST, Home
from contrun.store.run import Private, Record, Run

_MANY = 16


def new_id() -> str:
    """Ten hex digits. The first is a letter, so that no id reads as a number in YAML or a spreadsheet."""
    digits = os.urandom(6).hex()
    return "abcdef"[int(digits[:2], 16) % 6] + digits[3:]


def new_submission(home: Home) -> Path:
    home.create()
    folder = home.path / "submissions" / new_id()
    folder.mkdir()
    return folder


def create_runs(home: Home, records: Sequence[Record], private: Private, active: bool = True) -> list[Run]:
    """Store the runs of one submission, whose folder exists. Their name then means these runs."""
    submission = home.path / "submissions" / records[0].submission
    one_by_one = len(records) < _MANY
    shared = submission / "private.json"
    write_json(shared, to_data(private), 0o600)
    write_json(submission / "runs.json", [record.id for record in records])
    for record in records:
        staged = submission / f".{record.id}"
        staged.mkdir(exist_ok=True)  # an import has filled it already
        (staged / "requests").mkdir(exist_ok=True)  # a full disk would refuse it just when a stop is wanted
        if one_by_one:
            write_json(staged / "run.json", to_data(record))
        else:
            (staged / "run.json").write_text(json.dumps(vars(record), default=to_data))
        try:
            os.link(shared, staged / "private.json")
        except OSError:  # no hard links on this file system
            write_json(staged / "private.json", to_data(private), 0o600)
    shared.unlink()
    if not one_by_one:
        from contrun.base.blocks import sync_file_system

        sync_file_system(submission)
    # The index comes first: an entry without its run is tidied away, but a run without one would be stranded.
    if active:
        home.activate(record.id for record in records)
    for record in records:
        (submission / f".{record.id}").rename(home.run(record.id).path)
    sync_folder(home.path / "runs")
    for name in (records[0].name, NEWEST):
        write_json(home.path / "names" / name, submission.name)
    return [home.run(record.id) for record in records]
