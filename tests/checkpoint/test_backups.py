"""What a retry overwrites is kept."""

import pytest

from contrun.checkpoint.capture import backup
from tests.checkpoint.saves import read, write
from tests.checkpoint.scripted import PLACES


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("checkpoint", [True, False])
@pytest.mark.slow
def test_what_a_retry_overwrites_is_kept_as_it_stood(scripted, where, checkpoint):
    job = scripted(where, checkpoint=checkpoint, keep=1)
    job.write({"best.pt": "0.95", "same": "1"})
    write(job.top, {"beside.bin": "first"})
    job.end(steps=(1, 5))
    assert [one.detail["trigger"] for one in job.state.checkpoints] == ["crash"] * checkpoint
    write(job.top, {"beside.bin": "second"})
    for step in range(3 * checkpoint):
        job.save({"best.pt": f"0.{step}"})
    job.write({"best.pt": "0.6"})
    assert job.end("completed") == "succeeded"
    kept = job.why.files[-1]
    assert "beside.bin and 1 more" in kept.what
    assert sorted(read(backup.folder_of(job.run, 1) / "files").values()) == [b"0.95", b"first"]


@pytest.mark.slow
def test_backups_rotate_but_for_the_first_and_the_last_before_a_restart_from_zero(scripted, monkeypatch):
    monkeypatch.setattr(backup, "_MOST_EXPIRED", 0)
    job = scripted(checkpoint=False, keep=1, max=9)
    for number, steps in enumerate([(1, 10), (11, 20), (21, 30), *((1, 40 + n) for n in range(5))], 1):
        job.write({"last": str(number)})
        job.end(steps=steps)
    assert backup.numbers(job.run) == [1, 3, 6, 7, 8]


def test_a_file_that_does_not_fit_in_the_backup_is_named(scripted, monkeypatch):
    monkeypatch.setattr(backup, "_MOST_UNDECLARED", 20_000)
    job = scripted()
    write(job.top, {"small": "1", "unpacked.tar": bytes(30_000)})
    job.write({"declared": bytes(30_000)})
    job.end(steps=(1, 2))
    assert "unpacked.tar" in job.state.warnings["backup"]
    assert set(read(backup.folder_of(job.run, 1) / "files/job")) == {"small", "exp/declared"}
