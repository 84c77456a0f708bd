import pytest
import redis

from tests.support import keys_of


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def raw(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        yield client


@pytest.fixture
def stream_keys(raw, namespace):
    """Lists the keys that the namespace has for streams."""

    def stream_keys():
        names = (key.partition("}:")[2] for key in keys_of(raw, namespace))
        return sorted(name for name in names if name.startswith(("stream", "emitters", "sweeps")))

    return stream_keys
