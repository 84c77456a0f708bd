import pytest

from tests.partitions.mail import Mail, N
from tests.servers import Cluster


@pytest.fixture(scope="module")
def cluster():
    with Cluster("--cluster-require-full-coverage", "no", "--appendfsync", "no", replicas=False) as cluster:
        yield cluster


@pytest.fixture
def mail(monkeypatch, redis_url, namespace):
    monkeypatch.setenv("RDURABLE_PARTITIONS", str(N))
    return Mail(monkeypatch, redis_url, namespace)
