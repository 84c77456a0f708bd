"""What an engine is made of. The command line, web app, test kit, checker and telemetry build on this."""

import asyncio
import os
from collections.abc import Iterable
from typing import Any, Protocol

from ..model import codec
from ..model.errors import OutsideStepError
from ..model.settings import Settings, load_settings
from ..payloads.layer import check_settings
from ..runtime.definitions import Workflow
from ..runtime.importable import refuse_while_loading_main
from ..runtime.loop import PrivateLoop
from ..store.client import Store
from ..store.connect import check_url
from ..store.notices import Awaited
from ..worker.hooks import Hooks
from ..worker.worker import Lifespan

# What a fork inherits belongs to the parent. Freeing it would unregister the parent's sockets.
INHERITED: list[object] = []


class Client:
    """An engine's settings, workflows, hooks and connections."""

    def __init__(
        self,
        settings: Settings,
        workflows: Iterable[Workflow[Any, Any]],
        lifespan: Lifespan | None,
        hooks: Hooks,
    ) -> None:
        check_settings(settings)
        if settings.archive:
            from ..archive import database

            database.check_settings(settings)
        self.settings = settings
        self.lifespan = lifespan
        self.hooks = hooks
        self.workflows: dict[tuple[str, int], Workflow[Any, Any]] = {}  # by name and version
        for workflow in workflows:
            if self.workflows.setdefault((workflow.name, workflow.version), workflow) is not workflow:
                raise ValueError(
                    f"two workflows are named {workflow.name} and have version {workflow.version}. "
                    "Give one another name= or version=."
                )
        self._stores: dict[asyncio.AbstractEventLoop, Store] = {}
        self._pid = os.getpid()

    def moved(self, url: str | None, namespace: str | None) -> "Client":
        """A client like this one, with its own connections, for another server or namespace."""
        given = {key: value for key, value in [("url", url), ("namespace", namespace)] if value is not None}
        checked = load_settings(**given)  # model_copy validates nothing
        settings = self.settings.model_copy(update={key: getattr(checked, key) for key in given})
        check_url(settings.url)
        return Client(settings, self.workflows.values(), self.lifespan, self.hooks)

    def store(self) -> Store:
        """The connections of the running loop. Each loop has its own, so an engine can be a global."""
        loop = asyncio.get_running_loop()
        if self._pid != os.getpid():
            INHERITED.append(self._stores)
            self._stores, self._pid = {}, os.getpid()
        if not (store := self._stores.get(loop)):
            if isinstance(loop, PrivateLoop):
                raise OutsideStepError(
                    "a workflow body used the engine. Use ctx, or move the call into a step."
                )
            refuse_while_loading_main()
            for other in list(self._stores):
                if other.is_closed() and (dead := self._stores.pop(other, None)):
                    dead.finalizer.detach()
            store = self._stores[loop] = Store(self.settings, self)
        return store

    async def disconnect(self) -> None:
        """Close the running loop's connections."""
        if self._pid == os.getpid() and (store := self._stores.pop(asyncio.get_running_loop(), None)):
            await store.close()

    def awaited(self) -> list[Awaited]:
        """The runs, replies and chunks that callers on any loop are waiting for."""
        return [key for store in list(self._stores.values()) for key in store.awaited()]

    def resolve(self, workflow: Workflow[Any, Any] | str) -> Workflow[Any, Any] | str:
        """The highest version of a named workflow, if this client has its code."""
        if not isinstance(workflow, str):
            return workflow
        versions = [version for name, version in self.workflows if name == workflow]
        return self.workflows[workflow, max(versions)] if versions else workflow

    def encode(self, value: Any, what: str) -> str:
        return codec.encode(value, what, self.settings.max_payload_bytes, Any)


class HasClient(Protocol):
    """An `Engine`, for the modules that `engine.py` itself imports."""

    _internals: Client


def internals(engine: HasClient) -> Client:
    return engine._internals  # noqa: SLF001  (the one way in, so that Engine's public names stay few)
