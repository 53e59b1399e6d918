import pytest

from tests.gpu.dispatcher import Dispatcher


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTRUN_LOCK_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def queue(nvml, folder):
    dispatcher = Dispatcher(folder, nvml.uuids)
    yield dispatcher
    dispatcher.admission.close()
