"""The pytest plugin. Pytest imports it in every project, whatever its version and its other plugins.

So it loads the engine only for `durable`, and must never fail before a test asks for that.
"""

from __future__ import annotations  # old pytests lack the names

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
def durable(request: pytest.FixtureRequest) -> Kit:
    """An rdurable Engine with a worker and a clock of its own, which runs any workflow handed to it."""
    # The worker shares an async test's loop, so that steps can use what the test has made.
    marker = request.node.get_closest_marker("asyncio")
    if not inspect.iscoroutinefunction(request.function):
        name = "_durable_in_background"
    elif marker and (fixtures := request.config.pluginmanager.get_plugin("rdurable-asyncio")):
        scope = (
            marker.kwargs.get("loop_scope") or marker.kwargs.get("scope") or _default_scope(request.config)
        )
        name = f"_durable_on_{scope}_loop"
        if not hasattr(fixtures, name):
            pytest.fail(f"`durable` on a loop of {scope} scope needs pytest-asyncio 0.24.", pytrace=False)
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


def _default_scope(config: pytest.Config) -> str:
    try:
        return str(config.getini("asyncio_default_test_loop_scope"))
    except ValueError:  # the option came with pytest-asyncio 0.26
        return "function"


@pytest.fixture(scope="session")
def _durable_redis() -> Iterator[str]:
    from .local_redis import LocalRedis

    with LocalRedis(_args=("--appendonly", "no")) as server:
        yield server.url


def _on_a_loop() -> Any:
    """A new function each time, since a fixture's options are kept on it."""

    async def serve(_durable_redis: str) -> AsyncIterator[Kit]:
        from .kit import running_kit

        async with running_kit(_durable_redis) as kit:
            yield kit

    return serve


_durable_on_anyio = pytest.fixture(_on_a_loop())


@pytest.fixture
def _durable_in_background(_durable_redis: str) -> Iterator[Kit]:
    from ..client.blocking import background
    from .kit import running_kit

    stack = AsyncExitStack()
    yield background.run(stack.enter_async_context(running_kit(_durable_redis)))
    background.run(stack.aclose())


def pytest_configure(config: pytest.Config) -> None:
    if not (pytest_asyncio := sys.modules.get("pytest_asyncio")):
        return
    # pytest-asyncio has had a decorator of its own since 0.17, and loop_scope since 0.24.
    fixture: Any = getattr(pytest_asyncio, "fixture", pytest.fixture)
    if "loop_scope" in inspect.signature(fixture).parameters:
        by_scope = {scope: fixture(_on_a_loop(), loop_scope=scope) for scope in _LOOP_SCOPES}
    else:
        by_scope = {"function": fixture(_on_a_loop())}
    fixtures = ModuleType("rdurable-asyncio")
    vars(fixtures).update({f"_durable_on_{scope}_loop": each for scope, each in by_scope.items()})
    config.pluginmanager.register(fixtures)
