import base64
import json
import os

import httpx
import pytest


@pytest.fixture(scope="module")
def api(daemon, box):
    client = daemon.api("ada")
    client.base_url = client.base_url.join(f"/api/v1/sandboxes/{box.id}/")
    return client


def test_a_process_takes_input_and_signals_and_is_found_again(api):
    started = api.post("processes", json={"command": "cat", "stdin": True, "tag": "t"}).json()
    assert [(p["id"], p["tag"]) for p in api.get("processes").json()] == [(started["id"], "t")]
    one = f"processes/{started['pid']}"
    assert "still running" in api.post(f"{one}/wait", json={"timeout": 0.01}).json()["detail"]
    assert api.post(f"{one}/input?close=true", content=b"\xff\0").status_code == 204
    assert list(map(json.loads, api.get(f"{one}/output?encoding=base64").iter_lines())) == [
        {"stdout": "/wA="},
        {"exit_code": 0, "dropped": 0},
    ]
    assert api.post(f"{one}/input", content=b"late").status_code == 400
    assert api.get("processes/unknown").status_code == 404

    asked = {"command": "read x; stty size; exec sleep 1000", "pty": {"rows": 5, "columns": 6}}
    one = f"processes/{api.post('processes', json=asked).json()['id']}"
    api.post(f"{one}/resize", json={"rows": 30, "columns": 100})
    api.post(f"{one}/input", content=b"\n")
    with api.stream("GET", f"{one}/output") as output:
        seen, lines = "", output.iter_lines()
        while "30 100" not in seen:
            seen += json.loads(next(lines))["stdout"]
    assert api.get(one).json()["exit_code"] is None
    api.post(f"{one}/signal", json={"number": 15})
    assert api.post(f"{one}/wait", json={}).json()["exit_code"] == 143


def test_bytes_users_and_lifetime(api):
    encoded = base64.b64encode(bytes(range(256))).decode()
    asked = {"command": "cat", "stdin": encoded, "encoding": "base64"}
    assert api.post("run", json=asked).json()["stdout"] == encoded
    assert api.post("run", json=asked | {"stdin": "!"}).status_code == 400
    assert "nobody-at-all" in api.post("run", json={"command": "id", "user": "nobody-at-all"}).text
    deadline = api.put("lifetime", json={"seconds": 5000}).json()
    assert deadline["deadline_ns"] and api.get("lifetime").json() == deadline
    assert api.put("lifetime", json={"seconds": None}).json() == {"deadline_ns": None}


def test_cells_have_languages_and_contexts(api):
    made = api.post("contexts", json={"name": "js", "language": "javascript"}).json()
    assert made in api.get("contexts").json()

    def cell(code):
        return api.post("run_code", json={"code": code, "context": "js"}).json()

    cell("let x = 6")
    assert cell("x * 7")["output"] == "42\n"
    assert api.post("contexts/js/restart").status_code == 204
    assert cell("x")["error"]["name"] == "ReferenceError"
    assert [api.delete("contexts/js").status_code for _ in range(2)] == [204, 404]


def test_files_are_listed_moved_watched_and_removed(api):
    data = os.urandom(2_000_000)
    assert [api.post("files/mkdir?path=d/e").json()["is_new"] for _ in range(2)] == [True, False]
    with api.stream("GET", "files/watch?path=d") as watch:
        api.put("files?path=d/a", content=iter([data[:5], data[5:]]))
        assert json.loads(next(watch.iter_lines())) == {"kind": "create", "path": "d/a"}
    api.post("files/move", json={"old": "d/a", "new": "d/e/b"})
    api.post("run", json={"command": r"touch $(printf 'd/\377')"})
    listed = api.get("files/list?path=d&depth=2").json()
    assert {entry["name"]: entry["kind"] for entry in listed} == {
        "e": "directory",
        "b": "file",
        r"\xff": "file",
    }
    assert api.get("files/stat?path=d/e/b").json()["size"] == len(data)
    assert api.get("files?path=d/e/b").content == data
    assert [api.get("files?path=d").status_code, api.delete("files?path=d").status_code] == [
        400
    ] * 2
    assert api.delete("files?path=d&recursive=true").status_code == 204
    assert {api.get(f"files{r}?path=d").status_code for r in ("", "/stat", "/watch")} == {404}


def test_a_download_that_fails_midway_cannot_pass_for_whole(api, box):
    box.run("truncate --size=100M endless")
    killing = (
        "for p in /proc/[0-9]*; do grep -qs 'endles[s]' $p/cmdline && kill -9 ${p#/proc/}; done"
    )
    with api.stream("GET", "files?path=endless") as answer:
        chunks = answer.iter_raw()
        next(chunks)
        box.run(killing)
        with pytest.raises(httpx.RemoteProtocolError):
            sum(map(len, chunks))
    box.files.remove("endless")
