"""Which changes to a quiet job's files are progress."""

import json
from types import SimpleNamespace

import pytest

from contrun.watch.hangs.file_activity import FileWatch
from contrun.watch.observed import Observed
from contrun.watch.output.follower import Output


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Scans tmp_path for a job that has printed some text, and says what the changes count as."""
    monkeypatch.setattr(FileWatch, "_folders", lambda self, pids: {str(tmp_path): ()})
    run = SimpleNamespace(home=SimpleNamespace(path=tmp_path / "state"))
    watch = FileWatch(SimpleNamespace(run=run, pids=list))

    def scan(printed="", logs=False):
        output = Output(Observed())
        output.feed(printed.encode(), 0)
        changes = watch.scan(0, True, output.repeats.__contains__, logs)
        return "progress" if changes.changed else "touch" if changes.touched else None

    return scan


CONFIG = json.dumps({"model": "m", "n": 60}, indent=2) + "\n"


def test_a_result_that_ends_as_the_output_does_is_no_copy(tmp_path, scan):
    for number in range(3):
        (tmp_path / "result.json").write_text(json.dumps({"id": 10**number}, indent=2))
        assert scan(CONFIG)


def test_a_new_file_is_progress_whatever_it_holds(tmp_path, scan):
    for number in range(3):
        (tmp_path / f"{number}.json").write_text(CONFIG)
        assert scan(CONFIG) == "progress"


def test_a_copy_of_the_output_is_no_progress(tmp_path, scan):
    printed, found = CONFIG, []
    for second in range(4):
        printed += f"10:00:0{second} no peer\n"
        (tmp_path / "log").write_text(printed)
        found.append(scan(printed))
    assert found[1:] == [None] * 3


@pytest.mark.parametrize("name", ["heartbeat.csv", "scores.csv"])
def test_a_files_name_changes_nothing(tmp_path, scan, name):
    for number in range(3):
        (tmp_path / name).write_text(f"{10**number}\n")
        assert scan() == "progress"


@pytest.mark.parametrize(("logs", "expected"), [(True, False), (False, True)])
def test_a_loggers_folder_is_left_out_only_while_a_logger_runs(tmp_path, scan, logs, expected):
    (tmp_path / "neptune").mkdir()
    scan()
    (tmp_path / "neptune/orbit.csv").write_text("0.5\n")
    assert bool(scan(logs=logs)) == expected
