import pytest

from contrun.checkpoint.recovery import authorship
from tests.checkpoint.scripted import Scripted


@pytest.fixture
def scripted(tmp_path, monkeypatch, cleanup):
    """Makes `Scripted` runs, which share one state folder and one folder outside it."""
    monkeypatch.setattr(authorship, "_STILL", 0.05)

    def make(*args, root=tmp_path, **options):
        job = Scripted(root, *args, **options)
        cleanup.callback(job.close)
        return job

    return make
