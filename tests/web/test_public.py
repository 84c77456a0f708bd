"""Webhooks and approval links, which need no token."""

import asyncio
import logging

import httpx

from rdurable.model import minted

from ..support import reaches
from . import flows
from .flows import HTML, TOKEN, link_of, refused, suspended

FORM = "application/x-www-form-urlencoded"
BODIES = [
    ("application/json", b'{"paid": true}', {"paid": True}),
    ("application/cloudevents+json; charset=UTF-8", b"\xef\xbb\xbf[1]", [1]),
    ("application/json", b"", None),
    (FORM, "To=%2B31&Body=Zoë+Zo%C3%AB".encode(), {"To": "+31", "Body": "Zoë Zoë"}),
    (FORM, b"n=1&n=2&e=", {"n": ["1", "2"], "e": ""}),
    (f"{FORM}; charset=windows-1252", b"name=Zo%EB", {"name": "Zoë"}),
    (FORM, b'{"from": "curl"}', {"from": "curl"}),
    ("text/plain", b'{"still": "text"}', '{"still": "text"}'),
    ("text/plain; charset=iso-8859-1", b"caf\xe9", "café"),
    ("application/xml", b"<paid/>", "<paid/>"),
    (None, b"bare", "bare"),
]


async def test_a_webhook_takes_bodies_as_providers_send_them(engine, stranger):
    run = await engine.start(flows.hooked, len(BODIES) + 1)
    url = await link_of(run)
    for kind, body in [
        ("application/json", b"{"),
        ("text/plain", b"\xff"),
        ("text/plain; charset=nonsense", b"a"),
        ("multipart/form-data", b"no boundary"),
        (FORM, b"name=Zo%EB"),
    ]:
        refused(await stranger.post(url, content=body, headers={"Content-Type": kind}), 400)
    refused(await stranger.post(url, content=b"x" * 200_000), 413)
    for n, (kind, body, _) in enumerate(BODIES):
        headers = {"Idempotency-Key": str(n), "Origin": "https://provider.test"}
        response = await stranger.post(
            url, content=body, headers=headers | ({"Content-Type": kind} if kind else {})
        )
        assert response.json() in ({"status": "delivered"}, {"status": "buffered"})
    assert (await stranger.post(url, headers={"Idempotency-Key": "0"})).json() == {"status": "duplicate"}
    await stranger.post(url, data={"subject": "héllo"}, files={"file": ("a.bin", b"\x00\xff")})
    mail = {"subject": "héllo", "file": {"filename": "a.bin", "base64": "AP8="}}
    assert await run.result() == [*(payload for *_, payload in BODIES), mail]


async def test_only_a_live_webhook_is_answered(engine, stranger):
    waiting = await suspended(engine, flows.waiter, ["packed"])
    approval = await link_of(await engine.start(flows.gated))
    ended = await engine.start(flows.hooked, 0)
    await ended.result()
    spent = [url.rpartition("/")[2] for url in (approval, await link_of(ended))]
    for token in ("packed", "", "a/b", minted.mint(), minted.PREFIX + "0" * 2000, *spent):
        for body in ("1", "{"):
            headers = {"Content-Type": "application/json"}
            refused(await stranger.post(f"/api/webhooks/{token}", content=body, headers=headers), 404)
    assert (await waiting.info()).status == "suspended"
    assert (await engine.stats()).buffered_tokens == 0


async def test_an_approval_link_shows_on_get_and_decides_once_on_post(engine, stranger):
    run = await engine.start(flows.gated, "Refund €12?")
    url = await link_of(run)
    shown = await stranger.get(url, params={"decision": "approve"})
    assert "Refund €12?" in shown.text
    refused(await stranger.post(url, data={"decision": "maybe"}), 422)
    await reaches(run, "suspended", "approval boss")

    answers = await asyncio.gather(
        *(stranger.post(url, data={"decision": "reject", "by": str(n), "note": " no "}) for n in range(4))
    )
    codes = [answer.status_code for answer in answers]
    assert sorted(codes) == [303, 409, 409, 409]
    assert await run.result() == [False, str(codes.index(303)), "no"]
    late = await stranger.post(url, data={"decision": "approve"})
    assert late.status_code == 409 and "not recorded" in late.text
    after = (await stranger.get(url)).text
    assert "<h1>Rejected</h1>" in after and "<form" not in after


async def test_a_closed_or_unknown_approval_link_decides_nothing(engine, stranger):
    run = await engine.start(flows.gated)
    url = await link_of(run)
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    assert "No longer open" in (await stranger.get(url)).text
    assert (await stranger.post(url, data={"decision": "approve"})).status_code == 409
    webhook = (await link_of(await engine.start(flows.hooked, 1))).rpartition("/")[2]
    for secret in ("boss", minted.mint(), webhook):
        missing = await stranger.get(f"/approvals/{secret}", headers=HTML)
        assert missing.status_code == 404 and "does not exist" in missing.text
        refused(await stranger.post(f"/approvals/{secret}", data={"decision": "approve"}), 404)


async def test_secrets_are_in_no_listing_or_log(engine, listen, caplog):
    caplog.set_level(logging.WARNING, "httpx")  # the caller's own log
    caplog.set_level(logging.WARNING, "httpcore")
    caplog.set_level(logging.DEBUG)
    runs = [await engine.start(flows.hooked, 2), await engine.start(flows.gated)]
    hook, approval = [await link_of(run) for run in runs]
    runs.append(await engine.start(flows.echo, hook, tags=[approval]))
    await runs[2].result()
    await engine.publish_event(hook)
    paths = ["/", "/runs", "/approvals", "/buffers", "/api/runs", "/api/stats", "/metrics"]
    paths += [f"{page}{run.id}" for run in runs for page in ("/run?id=", "/api/runs/")]
    async with httpx.AsyncClient(base_url=await listen(engine, TOKEN), trust_env=False, verify=False) as http:
        await http.post(hook, json=1)
        await http.get(approval)
        await http.post("/login", data={"token": TOKEN})
        seen = [(await http.get(path)).raise_for_status().text for path in paths]
    # As uvicorn logs a request, where the user's own server has its access log on.
    access = logging.getLogger("uvicorn.access")
    record = access.makeRecord(access.name, logging.INFO, "", 0, "%s %s %d", ("POST", hook, 200), None)
    assert access.filter(record)
    everything = "".join([*seen, caplog.text, record.getMessage()])
    assert "rdurable-hook-hidden" in everything
    for secret in (hook[-32:], approval[-32:], TOKEN):
        assert secret not in everything
