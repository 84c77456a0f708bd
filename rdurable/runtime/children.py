"""Child runs, and `map` over children or steps."""

import asyncio
from collections.abc import Callable, Coroutine
from hashlib import blake2b
from typing import Any, Generic, TypeVar, Unpack

from ..model.bounds import MAX_ID, check_text
from ..model.durations import Timeout
from ..model.errors import ChildError, MapError, StepError
from ..model.forms import NO_DEFAULT
from ..model.metadata import check_metadata
from ..model.options import StartOptions
from . import waits
from .calls import Call
from .definitions import Startable, code_of, encode_input, name_of, note_none
from .passes import Pass
from .seen import Seen
from .starts import start_spec

Out = TypeVar("Out")
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "~": "%7E"})


def _derived_id(run: Pass, name: str) -> str:
    """`<parent>/<name>`, with a suffix where a later generation or a retry uses the name again."""
    generation, entry = run.record["generation"], run.journal.get(name)
    redo = entry.get("redo", 0) if entry else 0
    suffix = f"~{generation}.{redo}" if redo else f"~{generation}" if generation > 1 else ""
    if incarnation := run.record.get("incarnation"):
        suffix = f"~r{incarnation}{suffix}"
    run_id = f"{run.record['id']}/{name.translate(_ESCAPES)}{suffix}"
    if len(run_id) > MAX_ID:
        return f"{run_id[:100]}~{blake2b(run_id.encode(), digest_size=16).hexdigest()}"
    return run_id


def _start_args(
    run: Pass,
    name: str,
    workflow: Startable,
    input: Any,
    run_id: str | None,
    options: StartOptions,
) -> dict[str, Any]:
    if code := code_of(workflow):
        run.output.workflows.append(code)
    run_id = _derived_id(run, name) if run_id is None else check_text(run_id, "run_id", MAX_ID)
    spec = start_spec(run_id, name_of(workflow), **options)
    if "metadata" in spec:
        spec["metadata"] = check_metadata(run.record.get("metadata", {}) | spec["metadata"])
    note_none(spec, workflow, input)
    return {
        "run": spec,
        "input": encode_input(workflow, input, run.settings.max_payload_bytes),
    }


def _result_type(workflow: Startable, type: Any) -> Any:
    return code.output_type if type is None and (code := code_of(workflow)) else type


def request(
    run: Pass,
    name: str,
    workflow: Startable,
    input: Any,
    group: dict[str, Any],
    /,
    *,
    run_id: str | None = None,
    timeout: Timeout | None = None,
    label: str | None = None,
    **options: Unpack[StartOptions],
) -> Call:
    """Give the call that starts a child and waits for it."""
    args = _start_args(run, name, workflow, input, run_id, options)
    entry = {"about": args["run"]["id"], "own": True, **group, **waits.wait_fields(args, timeout, label)}
    return waits.request(name, "child", args, **entry)


def child(
    run: Pass,
    name: str,
    workflow: Startable,
    input: Any,
    group: dict[str, Any],
    /,
    *,
    default: Any = NO_DEFAULT,
    type: Any = None,
    **options: Any,
) -> Coroutine[Any, Any, Any]:
    call = request(run, name, workflow, input, group, **options)
    return waits.value(run, call, _result_type(workflow, type), default)


class ChildHandle(Generic[Out]):
    """A child that has started."""

    def __init__(self, run: Pass, id: str, name: str, type: Any) -> None:
        self.id = id
        self._run, self._name, self._type = run, name, type

    def result(self, **options: Unpack[waits.WaitOptions]) -> Coroutine[Any, Any, Out]:
        """Wait for the child's result, or raise ChildError. Giving up this wait leaves the child running."""
        options["type"] = options.get("type") or self._type
        wait = waits.ask(self._run, "child", f"result:{self._name}", {}, {"about": self.id}, **options)
        name = next(reversed(self._run.names.numbers), "")  # the one just taken
        self._run.retry.causes.parts[name] = self._name
        return self._result(name, wait)

    async def _result(self, name: str, wait: Coroutine[Any, Any, Out]) -> Out:
        try:
            return await wait
        except ChildError as error:
            self._run.retry.blame(error, self._name, name)  # a retry must start the child again
            raise


def start(
    run: Pass,
    name: str,
    workflow: Startable,
    input: Any,
    run_id: str | None,
    detached: bool,
    options: StartOptions,
) -> Coroutine[Any, Any, ChildHandle[Any]]:
    args = _start_args(run, name, workflow, input, run_id, options)
    args["run"] |= {"kept": True, "detached": True} if detached else {"kept": True}
    call = waits.request(name, "start", args, about=args["run"]["id"])

    async def started() -> ChildHandle[Any]:
        return ChildHandle(run, await waits.value(run, call), name, _result_type(workflow, None))

    return started()


class _Enough(Exception):
    pass


async def fan_out(
    run: Pass,
    name: str,
    one: Callable[[str, Any], Coroutine[Any, Any, Any]],
    inputs: list[Any],
    concurrency: int | None,
    fail_fast: bool,
) -> list[Any]:
    results: list[Any] = [None] * len(inputs)
    failures: dict[int, Exception] = {}
    todo = iter(enumerate(inputs))
    ends: list[Seen] = []

    async def work() -> None:
        branch = run.loop.branch
        at_start = branch.seen
        for index, item in todo:
            branch.seen = at_start  # items are siblings, even when one task takes them in turn
            try:
                results[index] = await one(run.reserve(f"{name}[{index}]"), item)
            except (StepError, ChildError, TimeoutError) as error:
                failures[index] = error
                if fail_fast:
                    raise _Enough from None
            ends.append(branch.seen)

    tasks = [run.loop.create_task(work()) for _ in range(min(concurrency or len(inputs), len(inputs)))]
    try:
        await asyncio.gather(*tasks)
    except _Enough:
        pass
    finally:
        for task in tasks:
            task.cancel()
        # An undo that follows the map, or names it, undoes all of it.
        numbers = (run.names.numbers.get(f"{name}[{index}]") for index in range(len(inputs)))
        if first := min(filter(None, numbers), default=0):
            run.names.numbers[name] = first
            run.retry.completed(name, *ends)
    if failures:
        failed = MapError(dict(sorted(failures.items())), results)
        behind = [failure for error in failed.failures.values() for failure in run.retry.meet(error)]
        entries = tuple(entry for failure in behind for entry in failure.entries)
        first = min(failure.number for failure in behind)
        run.retry.causes.add(
            run.loop.branch, failed, first, entries, spare=(f"{name}[", run.outcomes.position)
        )
        raise failed
    return results
