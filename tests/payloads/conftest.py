import pytest

from ..cli.conftest import cli  # noqa: F401


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "blob store"


@pytest.fixture
def in_folder(folder):
    """Settings under which a value of 1 kB is a blob."""
    return {"blob_store": folder.as_uri(), "blob_threshold": 1000}


@pytest.fixture
def shell(cli, monkeypatch, redis_url, namespace):  # noqa: F811
    """`cli`, in the test's namespace."""
    monkeypatch.setenv("RDURABLE_URL", redis_url)
    monkeypatch.setenv("RDURABLE_NAMESPACE", namespace)
    monkeypatch.setenv("COLUMNS", "200")
    return cli
