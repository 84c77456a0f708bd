"""The pytest plugin. Pytest imports it in every project, so it loads the engine only for `durable`."""

import inspect
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .kit import Kit

_LOOP_SCOPES = ("function", "class", "module", "package", "session")


@pytest.fixture
def durable(request: pytest.FixtureRequest) -> "Kit":
    """An rdurable Engine with a worker and a clock of its own, which runs any workflow handed to it."""
    # The worker shares an async test's loop, so that steps can use what the test has made.
    marker = request.node.get_closest_marker("asyncio")
    if not inspect.iscoroutinefunction(request.function):
        name = "_durable_in_background"
    elif marker and request.config.pluginmanager.has_plugin("rdurable-asyncio"):
        scope = marker.kwargs.get("loop_scope") or request.config.getini("asyncio_default_test_loop_scope")
        name = f"_durable_on_{scope}_loop"
    elif "anyio_backend" in request.fixturenames:
        name = "_durable_on_anyio"
    else:
        pytest.fail(
            "nothing runs this async test. Install pytest-asyncio, and mark the test with "
            '@pytest.mark.asyncio or set asyncio_mode = "auto".',
            pytrace=False,
        )
    kit: Kit = request.getfixturevalue(name)
    return kit


@pytest.fixture(scope="session")
def _durable_redis() -> Iterator[str]:
    from .local_redis import LocalRedis

    with LocalRedis(_args=("--appendonly", "no")) as server:
        yield server.url


def _on_a_loop() -> Any:
    """A new function each time, since a fixture's options are kept on it."""

    async def serve(_durable_redis: str) -> AsyncIterator["Kit"]:
        from .kit import Kit

        async with Kit(_durable_redis)._running() as kit:
            yield kit

    return serve


_durable_on_anyio = pytest.fixture(_on_a_loop())


@pytest.fixture
def _durable_in_background(_durable_redis: str) -> Iterator["Kit"]:
    from ..client.blocking import _background
    from .kit import Kit

    stack = AsyncExitStack()
    yield _background.run(stack.enter_async_context(Kit(_durable_redis)._running()))
    _background.run(stack.aclose())


def pytest_configure(config: pytest.Config) -> None:
    if pytest_asyncio := sys.modules.get("pytest_asyncio"):
        fixtures = ModuleType("rdurable-asyncio")
        for scope in _LOOP_SCOPES:
            fixture = pytest_asyncio.fixture(_on_a_loop(), loop_scope=scope)
            setattr(fixtures, f"_durable_on_{scope}_loop", fixture)
        config.pluginmanager.register(fixtures)
