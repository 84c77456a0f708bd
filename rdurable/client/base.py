"""An engine's settings, workflows and connections."""

import asyncio
import os
from collections.abc import Iterable
from typing import Any, Unpack

from ..model import codec
from ..model.errors import OutsideStepError
from ..model.settings import SettingOptions, load_settings, redact
from ..runtime.definitions import Workflow
from ..runtime.entities import workflow_of
from ..runtime.loop import PrivateLoop
from ..store.client import Store
from ..store.connect import Credentials, check_url
from ..worker.hooks import Hooks
from ..worker.worker import Lifespan

# What a fork inherits belongs to the parent. Freeing it would unregister the parent's sockets.
INHERITED: list[object] = []


class EngineBase:
    def __init__(
        self,
        url: str | None = None,
        workflows: Iterable[Workflow[Any, Any] | type[Any]] = (),
        lifespan: Lifespan | None = None,
        *,
        credentials: Credentials | None = None,
        **settings: Unpack[SettingOptions],
    ) -> None:
        self._settings = load_settings(url=url, **settings)
        check_url(self._settings.url, credentials)
        self._settings._credentials = credentials
        self._lifespan = lifespan
        self._hooks = Hooks()
        self._workflows: dict[tuple[str, int], Workflow[Any, Any]] = {}
        for workflow in map(workflow_of, [workflows] if isinstance(workflows, Workflow) else workflows):
            if self._workflows.setdefault((workflow.name, workflow.version), workflow) is not workflow:
                raise ValueError(
                    f"two workflows are named {workflow.name} and have version {workflow.version}. "
                    "Give one another name= or version=."
                )
        self._stores: dict[asyncio.AbstractEventLoop, Store] = {}
        self._pid = os.getpid()

    def __repr__(self) -> str:
        return f"<Engine {redact(self._settings.url)} namespace={self._settings.namespace!r}>"

    def _store(self) -> Store:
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
            for other in list(self._stores):
                if other.is_closed() and (dead := self._stores.pop(other, None)):
                    dead.finalizer.detach()
            store = self._stores[loop] = Store(self._settings, self)
        return store

    async def _disconnect(self) -> None:
        if self._pid == os.getpid() and (store := self._stores.pop(asyncio.get_running_loop(), None)):
            await store.close()

    def _known(self, workflow: Workflow[Any, Any] | str) -> Workflow[Any, Any] | str:
        """The highest version of a named workflow, if this engine has its code."""
        if not isinstance(workflow, str):
            return workflow
        versions = [version for name, version in self._workflows if name == workflow]
        return self._workflows[workflow, max(versions)] if versions else workflow

    def _encode(self, value: Any, what: str) -> str:
        return codec.encode(value, what, self._settings.max_payload_bytes, Any)
