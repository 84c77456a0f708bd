async def test_a_start_takes_metadata(http):
    start = {"workflow": "echo", "input": 1, "run_id": "a"}
    assert (await http.post("/api/runs", json=start | {"metadata": {"user": 7}})).status_code == 422
    assert (await http.post("/api/runs", json=start | {"metadata": {"user": "7"}})).status_code == 201
    assert (await http.get("/api/runs/a")).json()["metadata"] == {"user": "7"}


async def test_the_page_of_a_run_shows_it_as_text(engine, http):
    await engine.start("echo", 1, run_id="a", metadata={"note": "<b>"})
    assert "note=&lt;b&gt;" in (await http.get("/run", params={"id": "a"})).text
