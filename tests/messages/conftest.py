import pytest


@pytest.fixture
def queue(lw):
    return lw.queue("q")
