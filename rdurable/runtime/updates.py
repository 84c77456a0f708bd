"""Validating an update. It is a hidden run of its own, so the run that it is for stays asleep."""

from typing import Any

from ..model import codec
from ..model.errors import PayloadError, StepError
from . import waits
from .context import Context
from .definitions import Workflow
from .passes import current_pass
from .steps import Step

PREFIX = "rdurable.update:"


def validator_for(workflow: Workflow[Any, Any]) -> Workflow[Any, Any]:
    """The hidden workflow takes {run, update, value}, and gives the reason for a refusal or None."""

    async def validate(ctx: Context, request: dict[str, Any]) -> str | None:
        run, update = current_pass(), request.pop("update")
        if validator := workflow.updates.get(update):
            try:
                # The run gets the very defaults that its validator saw.
                value, request["value"] = codec.decode_stable(
                    request["value"],
                    codec.parameter_type(validator, 0),
                    f"update {update}",
                    run.settings.max_payload_bytes,
                )
                if (
                    await waits.perform(
                        run, run.take_name("validate"), Step(run.settings, validator, (value,), type=Any)
                    )
                    is False
                ):
                    return "the validator returned False"
            except PayloadError as error:
                return str(error)
            except StepError as error:
                return error.message or error.error_type
        await waits.ask(run, "accept", "accept", request, {"about": update})
        return None

    hidden: Workflow[Any, Any] = Workflow(validate, version=workflow.version, queue=workflow.queue)
    hidden.name = PREFIX + workflow.name
    return hidden
