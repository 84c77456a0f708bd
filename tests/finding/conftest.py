import pytest


@pytest.fixture
def keep_warm():
    return "60s"
