"""No route drops a repeated option, and no page that lists runs fetches their large values."""

import re

import redis
from fastapi.params import Form

import rdurable
from rdurable.web import actions, api, create_app, failures, overview, pages, public, run_page

from . import flows
from .flows import refused
from .test_pages import keys, read

LISTS = {
    ("/api/runs", "status"),
    ("/api/runs", "tag"),
    ("/api/export", "status"),
    ("/api/export", "tag"),
    ("/runs", "tag"),
}


async def test_every_option_of_every_route_refuses_a_second_value(http, app):
    schemas, tried = app.openapi()["components"]["schemas"], 0
    modules = api, public, overview, pages, failures, run_page, actions
    for route in (route for module in modules for route in module.router.routes):
        (method,), declared = route.methods, route.dependant
        twice = [
            (field.alias, {"params": [(field.alias, "1"), (field.alias, "2")]})
            for part in (declared, *declared.dependencies)
            for field in part.query_params
            if (route.path, field.alias) not in LISTS
        ]
        twice += [(f.alias, {"headers": [(f.alias, "1"), (f.alias, "2")]}) for f in declared.header_params]
        for field in declared.body_params:
            if isinstance(field.field_info, Form):
                twice.append((field.alias, {"data": {field.alias: ["1", "2"]}}))
            for model in re.findall(r"api\.(\w+)", str(field.field_info.annotation)):
                for name in schemas[model]["properties"]:
                    twice.append((name, {"content": f'{{"{name}": 1, "{name}": 2}}'}))
        for name, request in twice:
            response = await http.request(method, re.sub("{.*?}", "x", route.path), **request)
            refused(response, 422, saying=f"{name} is given more than once")
            tried += 1
    assert tried > 50
    nested = '{"workflow": "echo", "budget": {"depth": 1, "depth": 2}}'
    refused(await http.post("/api/runs", content=nested), 422, saying="depth is given")


async def test_the_same_value_twice_and_repeats_in_a_payload_pass(http):
    assert (await http.get("/api/runs?limit=1&limit=1")).status_code == 200
    started = await http.post("/api/runs", content='{"workflow": "echo", "input": {"a": 1, "a": 2}}')
    assert started.status_code == 201


async def test_all_tags_must_match(engine, http):
    for run_id, tags in {"a-eu": ["a", "eu"], "b-eu": ["b", "eu"], "a-us": ["a", "us"]}.items():
        await engine.start("idle", run_id=run_id, tags=tags)
    listed = await http.get("/api/runs?tag=a&tag=eu&status=pending&status=failed")
    assert [run["id"] for run in listed.json()["runs"]] == ["a-eu"]
    page = (await http.get("/runs?tag=a&tag=eu&tag=")).text
    assert keys(page, "tr") == ["a-eu"]
    assert re.findall(r'name="tag" value="(.*?)"', page) == ["a", "eu"]
    assert "tag=a&amp;tag=eu" in re.search(r'href="([^"]*status=pending[^"]*)"', page)[1]


async def test_pages_leave_other_runs_large_values_in_redis(serve, client, redis_url):
    @rdurable.workflow
    async def parent(ctx):
        await ctx.start_child(flows.echo, "x" * 1_000_000, detached=True)

    engine = await serve(parent, flows.echo)
    await engine.run(parent, run_id="p")
    (child,) = await engine.list_runs(parent="p")
    await engine.handle(child.id).result()
    http = client(create_app(engine, token=None))
    with redis.Redis.from_url(redis_url) as server:
        before = server.info("stats")["total_net_output_bytes"]
        assert keys(await read(http, "/runs"), "tr") == [child.id, "p"]
        assert keys(await read(http, "/run", id="p"), "li") == [child.id]
        assert server.info("stats")["total_net_output_bytes"] - before < 500_000
