import pytest

from tests.runtime.bench import DriverBench


@pytest.fixture
def docker_bench(contrun):
    return DriverBench(contrun)


@pytest.fixture
def any_bench(any_contrun):
    return DriverBench(any_contrun)
