"""The engine's operations on a run that exists: reading it, answering it and steering it."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..model import codec, errors
from ..model.bounds import MAX_ID, MAX_NAME, MAX_TAG, MAX_TAGS, check_text
from ..model.codec import padding
from ..model.durations import Duration, Moment, moment_ms
from ..model.forms import NO_TYPE
from ..model.options import check_count, present
from ..model.records import RunInfo, RunPage, RunStatus, Stats
from ..protocol.records import Entry, Record, StartSpec
from ..runtime.definitions import Workflow, name_of
from ..runtime.updates import PREFIX
from ..store.pages import read_stats
from . import listing, retries, views
from .base import EngineBase
from .handles import result_of, seconds

if TYPE_CHECKING:
    from ..model.forms import Absent, Form, T

# A derived id is longer than any that a caller may choose: an entity's holds its class and its key.
_MAX_STORED_ID = 2 * MAX_ID
_MAX_WAIT_ID = _MAX_STORED_ID + 30


def check_id(run_id: str) -> str:
    return check_text(run_id, "run_id", _MAX_STORED_ID)


class Control(EngineBase):
    async def get_event(
        self,
        run_id: str,
        key: str,
        wait: Duration | None = None,
        default: "Absent" = None,  # type: ignore[assignment]
        type: "Form[T]" = NO_TYPE,
    ) -> "T | Absent":
        """Read what the run published with `ctx.set_event`, waiting up to `wait` for it to be set."""
        store, run_id, key = self._store(), check_id(run_id), check_text(key, "a key", MAX_NAME)

        async def look() -> Any:
            found = await store.steer.call("value", run_id, key, store.id)
            return found if any(found) else None

        if limit := seconds(wait, "wait"):
            try:
                text, _ = await store.until(run_id, look, limit)
            except TimeoutError:
                return default
        else:
            text, _ = await store.confirmed.call("value", run_id, key)
        return codec.decode(text, type) if text else default

    async def update(self, run_id: str, update: str, value: Any = None) -> None:
        """Have a worker validate a value for the run's `ctx.on_update`. Raises UpdateRejectedError."""
        await self._update(check_id(run_id), check_text(update, "an update's name", MAX_NAME), value)

    async def _update(self, run_id: str, update: str, value: Any, **target: Any) -> None:
        store = self._store()
        request = {
            "run": run_id,
            "update": update,
            "value": self._encode(value, f"update {update}"),
            **target,
        }
        spec: StartSpec = {
            "id": PREFIX + secrets.token_hex(12),
            "workflow": PREFIX,
            "hidden": True,
            "retention": 600_000,
            "priority": 100,
        }
        text = codec.encode(request, f"update {update}", 7 * self._settings.max_payload_bytes + 10_000)
        try:
            outcome = await self._start_and_wait(
                ("update", run_id, spec, text), spec, self._settings.request_timeout / 1000
            )
        except TimeoutError:
            with suppress(errors.RunClosedError):
                await store.steer.call("cancel", spec["id"], "", True)
                raise TimeoutError(
                    f"no worker validated update {update} of run {run_id} within request_timeout, so it was "
                    "withdrawn. Check that a worker runs this workflow."
                ) from None
            outcome = await store.steer.call("result", spec["id"], store.id)
        await store.steer.call("delete", spec["id"])
        try:
            reason = result_of(outcome, None)
        except errors.RunFailedError as failed:
            raise getattr(errors, failed.error_type, errors.RDurableError)(failed.message) from None
        if reason is not None:
            raise errors.UpdateRejectedError(reason)

    async def _start_and_wait(self, op: tuple[Any, ...], spec: StartSpec, timeout: float | None) -> Any:
        """Start a run and ask for its outcome in the same operation."""
        store, started = self._store(), False

        async def look() -> Any:
            nonlocal started
            if not started:
                created, started = await store.admit.call(*op, store.id), True
                if created:
                    return None
            return await store.steer.call("result", spec["id"], store.id)

        return await store.until(spec["id"], look, timeout, pushed=True)

    async def approve(self, run_id: str, name: str, by: str | None = None, note: str | None = None) -> None:
        """Approve an open `ctx.wait_for_approval`. `name` is its name, or its `Wait.id`."""
        await self._decide(run_id, name, {"approved": True, "by": by, "note": note})

    async def reject(self, run_id: str, name: str, by: str | None = None, note: str | None = None) -> None:
        """Reject an open `ctx.wait_for_approval`. `name` is its name, or its `Wait.id`."""
        await self._decide(run_id, name, {"approved": False, "by": by, "note": note})

    async def _decide(self, run_id: str, name: str, decision: Any) -> None:
        if not isinstance(decision, dict):
            decision = {"approved": True if decision is None else decision}
        decision = {"approved": True, "by": None, "note": None, **decision}
        if (
            len(decision) > 3
            or not isinstance(decision["approved"], bool)
            or not all(isinstance(decision[part], str | None) for part in ("by", "note"))
        ):
            raise errors.PayloadError(
                'answer an approval with true, false or {"approved": true, "by": text, "note": text}.'
            )
        name, text = (
            check_text(name, "an approval's name", _MAX_WAIT_ID),
            self._encode(decision, "a decision"),
        )
        await self._store().steer.call("answer", check_id(run_id), False, name, text, "approval")

    async def answer(self, run_id: str, payload: Any = None, wait: str | None = None) -> None:
        """End one open wait by hand. `wait` is its `id`, its name or its `answer_with`."""
        store, run_id = self._store(), check_id(run_id)
        found = await store.read.call("outline", run_id)
        entry = await self._choose_wait(found, wait)
        # By id from here on, as the run may ask something else under this name meanwhile.
        wait_id = views.wait_id(found["record"], entry)
        if entry["kind"] == "update":
            generation = found["record"]["generation"]
            return await self._update(
                run_id, entry["about"], payload, wait=entry["name"], generation=generation, wait_id=wait_id
            )
        if entry["kind"] == "approval":
            return await self._decide(run_id, wait_id, payload)
        text = self._encode(payload, "an answer")
        if "match" in entry:
            bare, note = padding.unpack(text)
            given = {} if payload is None else codec.decode(bare)
            if not isinstance(given, dict):
                raise errors.PayloadError(
                    f"this wait matches {entry['match']}, so answer it with an object or nothing."
                )
            text = self._encode({**given, **codec.decode(entry["match"])}, "an answer") + padding.pack(note)
        await store.steer.call("answer", run_id, False, wait_id, text)

    async def _choose_wait(self, found: dict[str, Any], wait: str | None) -> Entry:
        run_id, entries = found["record"]["id"], views.open_waits(found)
        timers = [entry for entry in entries if _is_timer(entry)]
        answerable = [entry for entry in entries if views.answer_with(entry)]
        if wait is None:
            if "ended" in found["record"]:
                raise errors.RunClosedError(f'run "{run_id}" has already ended ({found["status"]}).')
            choices = answerable or timers
        else:
            choices = await self._named_waits(found["record"], wait, answerable)
        if len(choices) == 1:
            return choices[0]
        names = ", ".join(f'"{entry["name"]}"' for entry in (choices or answerable + timers)[:10])
        if choices:
            raise errors.RunStateError(
                f'run "{run_id}" has several open waits. Name one as the wait to answer: {names}.'
            )
        what = "no wait that can be answered" if wait is None else f'no wait "{wait}" that can be answered'
        hint = f"These can: {names}." if names else f"It is {views.run_info(found).summary}."
        raise errors.WaitNotFoundError(f'run "{run_id}" has {what}. {hint}')

    async def _named_waits(self, record: Record, wait: str, answerable: list[Entry]) -> list[Entry]:
        read, wait = self._store().read, check_text(wait, "wait", _MAX_WAIT_ID)
        by_token = [entry for entry in answerable if views.answer_with(entry) == wait][:1]
        if by_token and not await read.call("entry", record["id"], wait):
            return by_token
        try:
            named = await read.call("open_wait", record["id"], record["generation"], wait)
        except errors.WaitNotFoundError:
            return []
        return [named] if views.answer_with(named) or _is_timer(named) else []

    async def cancel(self, run_id: str, reason: str | None = None, force: bool = False) -> None:
        """Cancel a run, which may clean up first. `force` ends it at once and runs none of its code."""
        reason = check_text(reason, "reason", 8 * MAX_ID) if reason else ""
        await self._store().steer.call("cancel", check_id(run_id), reason, bool(force))

    async def pause(self, run_id: str) -> None:
        """Have a run start nothing new. Attempts in flight finish, and what arrives is kept."""
        await self._store().steer.call("pause", check_id(run_id))

    async def resume(self, run_id: str) -> None:
        """Lift a pause. After a `budget-pause` the run has no wall budget any more."""
        await self._store().steer.call("resume", check_id(run_id))

    async def retry(self, run_id: str, from_step: str | None = None) -> None:
        """Reopen a failed or cancelled run, keeping the results from before the failure or `from_step`."""
        await retries.retry(self._store(), check_id(run_id), _check_step(from_step))

    async def preview_retry(self, run_id: str, from_step: str | None = None) -> list[str]:
        """Name the completed steps that `retry` would run again, oldest first. Changes nothing."""
        return await retries.preview(self._store(), check_id(run_id), _check_step(from_step))

    async def delete(self, run_id: str) -> None:
        """Remove an ended run."""
        while not await self._store().steer.call("delete", check_id(run_id)):
            pass

    async def list_runs(
        self,
        status: str | Iterable[str] | None = None,
        workflow: Workflow[Any, Any] | str | None = None,
        version: int | None = None,
        tag: str | Iterable[str] | None = None,
        parent: str | None = None,
        since: Moment | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> RunPage:
        """A page of the runs that match every filter and tag, newest first. `since` is a time of creation.

        Costs Redis one range read per workflow and status, or one in all with `tag` or `parent`.
        """
        return await self._list_runs(
            status, workflow, version, tag, parent, since, limit, cursor, payloads=True
        )

    async def _list_runs(
        self,
        status: str | Iterable[str] | None = None,
        workflow: Workflow[Any, Any] | str | None = None,
        version: int | None = None,
        tag: str | Iterable[str] | None = None,
        parent: str | None = None,
        since: Moment | None = None,
        limit: int = 50,
        cursor: str | None = None,
        *,
        payloads: bool,
    ) -> RunPage:
        """Without `payloads`, each run's input and output stay in Redis, and are None."""
        wanted = present(
            statuses=None
            if status is None
            else list({_status(each) for each in ([status] if isinstance(status, str) else status)}),
            workflow=None if workflow is None else name_of(workflow),
            version=None if version is None else check_count(version, "version", 1),
            tags=None if tag is None else _tags(tag),
            parent=None if parent is None else check_id(parent),
            since=None if since is None else str(moment_ms(since, "since")),
        )
        if cursor is not None and not (isinstance(cursor, str) and cursor.isascii() and cursor.isdecimal()):
            raise ValueError("cursor must be the `cursor` of an earlier page.")
        check_count(limit, "limit", 1)
        return await listing.list_runs(self._store(), wanted, limit, cursor, payloads=payloads)

    async def _outline(self, run_id: str) -> RunInfo:
        """The run as it stands, with None for its input and output."""
        return views.run_info(await self._store().read.call("outline", check_id(run_id)))

    async def stats(self) -> Stats:
        """Counts of runs, queues, timers, buffers and workers. Costs Redis seven counts per workflow."""
        return views.stats(await read_stats(self._store().read))


def _check_step(from_step: str | None) -> str | None:
    return None if from_step is None else check_text(from_step, "from_step", _MAX_STORED_ID)


def _is_timer(entry: Entry) -> bool:
    return bool(entry["kind"] == "sleep" or entry["status"] == "RETRYING")


def _tags(given: str | Iterable[str]) -> list[str]:
    if isinstance(given, dict):
        raise TypeError('tag is a text or a list of them, like ["customer:42", "eu"], not a dict.')
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    tags = {check_text(tag, "a tag", MAX_TAG) for tag in (given if many else [given])}
    if len(tags) > MAX_TAGS:
        raise ValueError(f"a run must have every tag that is given, and none has more than {MAX_TAGS}.")
    return list(tags)


def _status(text: str) -> RunStatus:
    try:
        return RunStatus(text.strip().lower().replace("canceled", "cancelled"))
    except ValueError:
        raise ValueError(f"unknown status {text!r}. Use one of: {', '.join(RunStatus)}.") from None
