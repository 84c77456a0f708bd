"""Generated requests, valid and not, against the OpenAPI document."""

import asyncio

import httpx
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings
from schemathesis import GenerationMode, checks

from . import flows
from .flows import BEARER, TOKEN, link_of, suspended

# Not positive_data_acceptance: a schema cannot say that "soon" is no duration.
CONFORMANCE = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
CHECKS = [checks.not_a_server_error, *CONFORMANCE]
STREAM = "/api/streams/{id}"
REQUEST = "/api/requests/{id}"


def fuzz(url, known):
    """Give the operations that answered with success."""
    succeeded = set()
    with httpx.Client(trust_env=False, verify=False, headers=BEARER) as http:
        schema = schemathesis.openapi.from_dict(http.get(f"{url}/api/openapi.json").json())
    schema.validate()
    operations = [result.ok() for result in schema.get_all_operations()]
    # A live run's stream does not end. So it goes before any run is started here, and reads an ended one.
    for operation in sorted(operations, key=lambda operation: operation.path != STREAM):
        real = {key: value for key, value in known.items() if f"{{{key}}}" in operation.path}
        if operation.path == STREAM:
            real = {"id": "ended"}
        cases = operation.as_strategy() | operation.as_strategy(path_parameters=real)
        if operation.path == REQUEST:  # an ended run refuses at once, so any timeout can be tried on it
            cases |= operation.as_strategy(path_parameters={"id": "ended"})

        @settings(max_examples=15, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(cases | operation.as_strategy(GenerationMode.NEGATIVE))
        def check(case):
            assume(case.operation.path != STREAM or case.path_parameters.get("id") not in ("r", "u"))
            if case.operation.path == REQUEST and case.path_parameters.get("id") != "ended":
                case.query = {**(case.query or {}), "timeout": "10ms"}  # a live run may never answer
            response = case.call(url, headers=BEARER)
            # A request that gets no reply in time is documented to give 504, which must still conform.
            is_unanswered = case.operation.path == REQUEST and response.status_code == 504
            case.validate_response(response, checks=CONFORMANCE if is_unanswered else CHECKS)
            if response.status_code < 300:
                succeeded.add(case.operation.path)

        check()
    return succeeded


async def test_responses_keep_to_the_document(engine, listen):
    run = await suspended(engine, flows.hooked, 1000, run_id="r")
    token = (await link_of(run)).rpartition("/")[2]
    await suspended(engine, flows.updated, run_id="u")
    await engine.cancel((await suspended(engine, flows.updated, run_id="ended")).id, force=True)
    known = {"id": "u", "name": "cancel", "token": token}
    succeeded = await asyncio.to_thread(fuzz, await listen(engine, TOKEN), known)
    assert succeeded >= {
        "/api/runs",
        "/api/runs/{id}",
        "/api/signals/{token}",
        "/api/webhooks/{token}",
        STREAM,
    }
