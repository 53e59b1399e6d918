import pytest

from tests.views.browser import Browser
from tests.views.webhook import Webhook


@pytest.fixture(scope="session")
def browser():
    with Browser() as started:
        yield started


@pytest.fixture
def webhook(cleanup):
    return cleanup.enter_context(Webhook())
