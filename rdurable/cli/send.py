"""The commands that start runs and send to them."""

from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from .base import Json, Run, command
from .completion import workflow_names
from .inputs import read_duration, read_json, read_moment
from .output import count, note, print_json, report, say, warn
from .read import AlwaysJson, print_result

if TYPE_CHECKING:
    from ..client.engine import Engine
    from ..protocol.records import IfExists

PANEL = "Send"

Value = Annotated[str | None, Argument(metavar="JSON", help="JSON, @file, or - for standard input.")]
Once = Annotated[str | None, Option("--id", metavar="ID", help="A repeat with this id does nothing.")]
Approval = Annotated[str, Argument(metavar="NAME", help="The approval's name, or its id from `show`.")]
By = Annotated[str | None, Option(metavar="WHO", help="Who decided.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="Why.")]


def _read(engine: "Engine", value: str | None) -> Any:
    from ..client.core import internals

    return read_json(value, internals(engine).settings.max_payload_bytes)


def _read_metadata(engine: "Engine", given: list[str]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for item in given:
        key, equals, value = item.partition("=")
        if item.lstrip().startswith("{"):
            metadata |= _read(engine, item)
        elif equals:
            metadata[key.strip()] = value.strip()
        else:
            raise ValueError(f"--metadata takes KEY=VALUE, like tenant=acme, not {item!r:.100}.")
    return metadata


@command(PANEL, """start checkout '{"id": "42"}' --id order-42 --wait""", "start report @in.json --delay 2h")
async def start(
    engine: "Engine",
    workflow: Annotated[
        str, Argument(metavar="WORKFLOW", help="The workflow's name.", autocompletion=workflow_names)
    ],
    value: Value = None,
    id: Annotated[str | None, Option("--id", metavar="RUN", help="The run's id.")] = None,
    if_exists: Annotated[
        str, Option(metavar="CHOICE", help="If --id is taken: keep, replace_ended or error.")
    ] = "keep",
    delay: Annotated[str | None, Option(metavar="DURATION", help="Start after this long.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help='Start then: "2030-01-31 08:00 UTC".')] = None,
    tag: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="May repeat.")] = None,
    inherit_tags: Annotated[bool, Option("--inherit-tags", help="Its descendants get its tags.")] = False,
    priority: Annotated[int, Option(metavar="N", help="Of the ready runs, the highest goes first.")] = 0,
    fair_key: Annotated[str | None, Option(metavar="KEY", help="Keys with waiting runs take turns.")] = None,
    metadata: Annotated[
        list[str] | None, Option("--metadata", metavar="KEY=VALUE", help="May repeat. Or a JSON object.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for the result, and print that.")] = False,
    json: Json = False,
) -> None:
    """Start a run and print its id."""
    from ..client import admin
    from ..model.forms import NO_INPUT

    if delay is not None and at is not None:
        raise ValueError("pass --delay or --at, not both.")
    delay, start_at = read_duration(delay, "--delay"), read_moment(at, "--at", ahead=True)
    input = NO_INPUT if value is None else _read(engine, value)
    served = [each.name for each in await admin.workflows(engine) if each.workers]
    run = await engine.start(
        workflow,
        input,
        run_id=id,
        if_exists=cast("IfExists", if_exists),
        delay=delay,
        start_at=start_at,
        tags=tag or (),
        inherit_tags=inherit_tags,
        priority=priority,
        metadata=_read_metadata(engine, metadata or []),
        fair_key=fair_key,
    )
    if not run.created:
        note(f"Run {run.id} exists already, so nothing was started.")
    elif workflow not in served:
        near = get_close_matches(workflow, served, n=1)
        hint = f"Did you mean {near[0]}?" if near else "Start one with: rdurable worker APP"
        warn(f"no live worker runs {workflow}, so the run waits for one. {hint}")
    if wait:
        await print_result(engine, run.id)
    elif json:
        report(json, {"id": run.id, "created": run.created})
    else:
        say(run.id)


@command(PANEL, "signal packed:42", """signal paid:42 '{"cents": 900}' --id payment-7""")
async def signal(
    engine: "Engine",
    token: Annotated[str, Argument(metavar="TOKEN", help="What the run waits for.")],
    value: Value = None,
    id: Once = None,
    ttl: Annotated[str | None, Option(metavar="DURATION", help="Buffer it for only this long.")] = None,
    json: Json = False,
) -> None:
    """Send a signal to one waiting run, or buffer it."""
    delivery = await engine.signal(token, _read(engine, value), id=id, ttl=ttl)
    messages = {
        "delivered": f"Delivered to run {delivery.run_id}.",
        "buffered": "Buffered: no run waits for this token yet.",
        "duplicate": "Not sent: this id has been sent before.",
    }
    report(json, delivery, messages[delivery.status])


@command(PANEL, """publish user.created '{"id": 7}'""")
async def publish(
    engine: "Engine",
    event: Annotated[str, Argument(metavar="EVENT", help="The event's name.")],
    value: Value = None,
    id: Once = None,
    no_buffer: Annotated[bool, Option("--no-buffer", help="Keep no copy if it reaches nobody.")] = False,
    json: Json = False,
) -> None:
    """Publish an event to every matching wait and trigger."""
    reached = await engine.publish_event(event, _read(engine, value), id=id, buffer=not no_buffer)
    unless = "" if id is None else ", unless this id has been published before"
    kept = "" if reached or no_buffer else f" A copy is kept for the first run that waits for it{unless}."
    report(json, {"reached": reached}, f"Reached {count(reached, 'run')}.{kept}")


@command(PANEL, """update order-42 address '"1 High Street"'""")
async def update(
    engine: "Engine",
    run: Run,
    name: Annotated[str, Argument(metavar="NAME", help="The update's name.")],
    value: Value = None,
    json: Json = False,
) -> None:
    """Send a run an update, which a worker validates first."""
    await engine.update(run, name, _read(engine, value))
    report(json, {"id": run, "update": name}, f"Run {run} accepted update {name}.")


@command(PANEL, """request order-42 quote '{"items": 3}' --timeout 5s""")
async def request(
    engine: "Engine",
    run: Run,
    name: Annotated[str, Argument(metavar="NAME", help="As given to ctx.on_request.")],
    value: Value = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="A repeat gets the first reply.")] = None,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Stop waiting after this long.")] = None,
    json: AlwaysJson = False,
) -> None:
    """Call a live run and print its reply."""
    timeout = read_duration(timeout, "--timeout")
    print_json(await engine.request(run, name, _read(engine, value), timeout=timeout, id=id))


@command(PANEL, "answer order-42", """answer order-42 '"small box"' --wait packed:42""")
async def answer(
    engine: "Engine",
    run: Run,
    value: Value = None,
    wait: Annotated[
        str | None, Option(metavar="NAME", help="Which wait: its name, or its id from `show`.")
    ] = None,
    json: Json = False,
) -> None:
    """End one of a run's waits by hand, or cut its sleep short."""
    await engine.answer(run, _read(engine, value), wait=wait)
    report(json, {"id": run}, f"Answered run {run}.")


@command(PANEL, "approve order-42 refund --by support")
async def approve(
    engine: "Engine", run: Run, name: Approval, by: By = None, note: Note = None, json: Json = False
) -> None:
    """Approve what a run is waiting for."""
    await engine.approve(run, name, by=by, note=note)
    report(json, {"id": run, "name": name, "approved": True}, f"Approved {name} of run {run}.")


@command(PANEL, 'reject order-42 refund --note "over the limit"')
async def reject(
    engine: "Engine", run: Run, name: Approval, by: By = None, note: Note = None, json: Json = False
) -> None:
    """Reject what a run is waiting for."""
    await engine.reject(run, name, by=by, note=note)
    report(json, {"id": run, "name": name, "approved": False}, f"Rejected {name} of run {run}.")
