import socket
import time

import httpx
import pytest

from rdurable.web import api, create_app, pages, server
from rdurable.web.access import Access, is_loopback

from . import flows
from .flows import BEARER, HTML, TOKEN, refused, suspended


@pytest.fixture
def engine(connect):
    return connect(public_url="https://flows.test/ops")


def test_going_without_a_token_is_an_explicit_choice(engine):
    with pytest.raises(TypeError, match="token=None"):
        create_app(engine)
    with pytest.raises(ValueError, match="token is empty"):
        create_app(engine, token=" ")


async def test_serving_beyond_loopback_needs_a_token(engine, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        await server.serve(engine, port=taken.getsockname()[1])
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to bind"))
    for host in ("0.0.0.0", "::", "", "localhost.test"):
        with pytest.raises(ValueError, match="needs a token"):
            await server.serve(engine, host)
    assert all(map(is_loopback, ("127.0.0.1", "::1", "LOCALHOST")))


async def test_every_private_route_needs_the_token(stranger):
    routes = [(m, route.path) for route in api.router.routes + pages.router.routes for m in route.methods]
    assert len(routes) > 20
    for method, path in [*routes, ("GET", "/api/openapi.json")]:
        if path != "/login":
            response = await stranger.request(method, path)
            refused(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
    for wrong in (b"Bearer", b"Bearer \xe9", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
        refused(await stranger.get("/api/stats", headers={"Authorization": wrong}), 401)
    refused(await stranger.get("/api/stats", params={"token": TOKEN}), 401)
    assert (await stranger.get("/api/stats", headers={"Authorization": f"bearer {TOKEN}"})).is_success
    for path in ("/healthz", "/readyz", "/login", "/static/app.css"):
        assert (await stranger.get(path)).status_code == 200


async def test_signing_in_and_out(stranger):
    sent = await stranger.get("/runs?status=failed", headers=HTML, follow_redirects=True)
    assert sent.url.path == "/login"
    wrong = await stranger.post(sent.url, data={"token": "guess"})
    assert (wrong.status_code, dict(stranger.cookies)) == (401, {})
    right = await stranger.post(sent.url, data={"token": TOKEN})
    assert right.next_request.url == "http://localhost/runs?status=failed"
    cookie = right.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert (await stranger.get("/runs")).status_code == 200
    await stranger.post("/logout")
    refused(await stranger.get("/runs"), 401)

    for away in ("https://other.test", "//other.test", "/\\other.test"):
        response = await stranger.post("/login", params={"next": away}, data={"token": TOKEN})
        assert response.next_request.url == "http://localhost/"
    secure = await stranger.post("https://localhost/login", data={"token": TOKEN})
    assert "Secure" in secure.headers["set-cookie"]


async def test_a_session_ends_with_its_time_or_its_token(stranger):
    soon, past = str(int(time.time()) + 600), str(int(time.time()) - 1)
    ours, others = Access(TOKEN, None), Access("an older token", None)
    for session, status in [
        (ours.session(soon), 200),
        (ours.session(past), 401),
        (ours.session(past).replace(past, soon), 401),
        (others.session(soon), 401),
        ("nonsense", 401),
    ]:
        response = await stranger.get(
            "/buffers", headers={"Cookie": f"{Access(TOKEN, None).cookie}={session}"}
        )
        assert response.status_code == status


@pytest.mark.parametrize("token", [TOKEN, None], ids=["signed-in", "no-token"])
async def test_another_site_cannot_act_through_a_browser(serve, client, token):
    engine = await serve(flows.sleeper)
    run = await suspended(engine, flows.sleeper, run_id="r")
    browser = client(create_app(engine, token=token))
    await browser.post("/login", data={"token": TOKEN})
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
    ):
        for path in ("/run/cancel?id=r", "/api/runs/r/cancel", "/login"):
            refused(await browser.post(path, headers=headers), 403, saying="another site")
    refused(await browser.get("/run/cancel?id=r"), 405)
    assert (await run.info()).status == "suspended"
    for action, headers in [
        ("pause", {"Origin": "http://localhost"}),
        ("resume", {"Sec-Fetch-Site": "same-origin"}),
    ]:
        assert (await browser.post(f"/run/{action}?id=r", headers=headers)).status_code == 303


async def test_without_a_token_only_known_host_names_are_answered(engine, client, http):
    anyone = client(create_app(engine, token=None))
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "[::1]", "Flows.test"):
        assert (await anyone.get("/api/stats", headers={"Host": host})).status_code == 200
    for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test:8000", ""):
        for path in ("/api/stats", "/"):
            refused(await anyone.get(path, headers={"Host": host}), 403, saying="Give it a token")
    refused(await anyone.post("/api/webhooks/x", headers={"Host": "tunnel.test"}), 404)
    assert (await http.get("/api/stats", headers={"Host": "any.test"})).status_code == 200


async def test_serve_does_not_open_the_dashboard_to_a_tunnel(engine, listen):
    async with httpx.AsyncClient(base_url=await listen(engine), trust_env=False, verify=False) as http:
        assert (await http.get("/")).status_code == 200
        refused(await http.get("/", headers={"Host": "flows.test"}), 403)


async def test_every_response_carries_the_content_security_policy(stranger):
    for path, headers in [
        ("/", BEARER),
        ("/", HTML),
        ("/api/stats", {}),
        ("/approvals/x", HTML),
        ("/login", {}),
    ]:
        sent = (await stranger.get(path, headers=headers)).headers
        policy = sent["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert (sent["x-content-type-options"], sent["cache-control"]) == ("nosniff", "no-store")
