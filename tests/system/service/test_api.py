import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support import W, new_trace, require_root, span_id, wait_for

BOXES = "/api/v1/sandboxes"


@contextlib.contextmanager
def created(api, **asked):
    answer = api.post(BOXES, json=asked)
    assert answer.status_code == 200, answer.text
    try:
        yield f"{BOXES}/{answer.json()['id']}"
    finally:
        api.post(f"{BOXES}/{answer.json()['id']}/stop")


def test_execute_answers_with_output_and_effects_under_the_callers_span(service):
    (sandtrail, client_of), (trace_id, parent) = service, new_trace()
    code = "import sys, os; print('out'); print('err', file=sys.stderr); open('f', 'w').close(); os.mkdir('shut', 0); 6 * 7"
    answer = (
        client_of("ada")
        .post("/execute", json={"code": code}, headers={"traceparent": parent(1)})
        .json()
    )
    assert sorted(answer["output"].split()) == ["42", "err", "out"] and answer["error"] is None
    assert (answer["span_id"], answer["effects"]["created"]) == (
        span_id(1),
        [f"{W}/f", f"{W}/shut/"],
    )
    account = sandtrail.show(trace_id)
    assert account["complete"] and [call["argv"] for call in account["calls"]] == [["cell", code]]
    assert account["effects"]["commands"] == [] and account["sandboxes"][0]["state"] == "finished"
    assert not Path(account["sandboxes"][0]["workspace"]).exists()
    assert "b/f" in sandtrail("diff", trace_id).stdout
    for body, headers, words in [
        ({"cod": ""}, {}, "unknown field"),
        ({"code": ""}, {"traceparent": "x"}, "not of the form"),
    ]:
        refused = client_of("ada").post("/execute", json=body, headers=headers)
        assert refused.status_code == 400 and words in refused.json()["detail"]


def test_each_abuse_ends_in_a_clear_answer_while_another_sandbox_carries_on(service):
    require_root()
    sandtrail, client_of = service
    (sandtrail.home / "templates/small.toml").write_text("[limits]\nmemory = '400M'\npids = 60")
    abuses = {
        "while True: pass": (2, "TimeoutError"),
        "hog = []\nwhile True: hog.append(b'x' * 2**24)": (60, "MemoryError"),
        "while True: print('x' * 10000)": (2, "TimeoutError"),
        "import subprocess\nwhile True: subprocess.Popen(['sleep', '100'])": (
            120,
            "BlockingIOError",
        ),
    }

    def execute(code):
        asked = {"code": code, "timeout": abuses[code][0], "template": "small", "max_output": 1000}
        return client_of("ada").post("/execute", json=asked).json()

    api = client_of("bob")
    with created(api) as box, ThreadPoolExecutor(2) as pool:
        running = [pool.submit(execute, code) for code in abuses]
        for future in running:
            assert (
                api.post(f"{box}/run", json={"command": "echo alive"}).json()["stdout"] == "alive\n"
            )
            future.result()
    loop, _, flood, forks = answers = [future.result() for future in running]
    assert [answer["error"]["name"] for answer in answers] == [name for _, name in abuses.values()]
    assert [answer["ended_by"] for answer in answers] == ["time", "memory", "time", "pids"]
    assert (
        flood["truncated"] and "bytes left out" in flood["output"] and len(flood["output"]) < 5000
    )
    assert all(answer["effects"]["complete"] for answer in (loop, flood, forks))


def test_a_caller_gets_only_what_the_administrator_allowed(service):
    sandtrail, client_of = service
    ada, data, private = (
        client_of("ada"),
        sandtrail.workspace / "data",
        sandtrail.workspace / "private",
    )
    (data / "link").symlink_to(private)
    for asked in [
        {"workspace": str(private)}, {"mounts": [f"{data}/../private"]}, {"mounts": [f"{data}/link:/x"]},
        {"image": str(private)}, {"workspace": "~"}, {"allow": ["web.test"]}, {"pids": 10_000},
    ]:  # fmt: skip
        assert ada.post(BOXES, json=asked).status_code == 403, asked
    assert (
        client_of("administrator").post(BOXES, json={"mounts": [str(private)]}).status_code == 403
    )
    assert ada.post(BOXES, json={"labels": {"sandtrail.caller": "bob"}}).status_code == 400
    with created(ada, workspace="@kept", mounts=[f"{data}:/data"]) as box:
        assert ada.put(f"{box}/files?path=a/b", content=b"\xff").status_code == 204
        assert (
            ada.post(f"{box}/run", json={"command": ["cp", "a/b", "/data"]}).json()["exit_code"]
            == 0
        )
        assert client_of("bob").post(f"{box}/run", json={"command": "true"}).status_code == 403
        assert ada.get(f"{box}/files?path=missing").status_code == 404
        with pytest.raises(httpx.ReadTimeout):
            ada.post(f"{box}/run", json={"command": "sleep 100"}, timeout=1)
        wait_for(lambda: sandtrail.show(box.rpartition("/")[2])["calls"][-1]["exit_code"] == 137)
    assert (data / "b").read_bytes() == b"\xff"
    with created(ada, workspace="@kept") as box:
        assert ada.get(f"{box}/files?path=a/b").content == b"\xff"
    assert sandtrail.shell("ls", "--workspace=@kept").stdout == ""  # the home's is another

    (sandtrail.home / "closed.toml").write_text("[files]\nhidden = ['a']\n[limits]\npids = 50")
    (sandtrail.home / "templates/closed.toml").write_text("policy = '../closed.toml'")
    assert (
        ada.post(BOXES, json={"template": "closed", "workspace": "@kept", "pids": 51}).status_code
        == 403
    )
    with created(ada, template="closed", workspace="@kept") as box:
        assert ada.get(f"{box}/files?path=a/b").status_code == 404


def test_a_malformed_rule_is_refused_before_it_can_store_a_finding(service):
    sound = {"id": "x", "severity": "low", "says": "x", "when": {"how": "any"}}
    api = service[1]("ada")
    for fault, status in [
        ({}, 200),
        ({"severity": "dire"}, 400),
        ({"says": "{no}"}, 400),
        ({"when": {"how": "equals", "fact": "kind"}}, 400),
    ]:
        assert (
            api.post(
                "/api/v1/scan", json={"ref": None, "rules": {"rules": [sound | fault]}}
            ).status_code
            == status
        )


def test_past_the_limit_the_answer_is_429(service):
    api = service[1]("ada")
    with contextlib.ExitStack() as boxes:
        # A report takes no sandbox's place.
        report = api.post("/api/v1/reports", json={"version": 1, "program": "shell"}).json()
        last = {"first": 0, "acts": [], "is_last": True}
        boxes.callback(api.post, f"/api/v1/reports/{report['id']}", json=last)
        for _ in range(6):
            boxes.enter_context(created(api))
        refused = api.post("/execute", json={"code": ""})
        assert refused.status_code == 429 and int(refused.headers["Retry-After"])
    with created(api):
        pass


def test_a_pool_hands_each_sandbox_out_once_and_refills(service):
    (sandtrail, client_of), (trace_id, parent) = service, new_trace()
    api, template = client_of("ada"), sandtrail.home / "templates/quick.toml"

    def ready():
        listed = api.get(BOXES).json()["sandboxes"]
        return [
            s["id"] for s in listed if s["state"] == "paused" and "sandtrail.pool" in s["labels"]
        ]

    template.write_text("warm = 1")
    (first,) = wait_for(ready, 120)
    with created(api, template="quick", labels={"team": "red"}) as box:
        assert box.endswith(first)
        api.post(f"{box}/run_code", json={"code": "x = 1"}, headers={"traceparent": parent(1)})
        assert api.post(f"{box}/run_code", json={"code": "x + 1"}).json()["output"] == "2\n"
    account = sandtrail.show(trace_id)
    assert len(account["calls"]) == 1 and account["effects"]["events"] < 20
    assert account["sandboxes"][0]["labels"] == {"team": "red", "sandtrail.caller": "ada"}
    (second,) = wait_for(ready, 120)
    answer = api.post("/execute", json={"code": "x", "template": "quick"}).json()
    assert (answer["sandbox_id"], answer["error"]["name"]) == (
        second,
        "NameError",
    ) and second != first

    (third,) = wait_for(ready, 120)
    template.write_text("warm = 1\nwarm_kernel = false\n[limits]\npids = 77")
    with created(api, template="quick") as box:
        assert not box.endswith(third)
    template.unlink()
    wait_for(lambda: not ready())


def test_output_is_streamed_and_a_snapshot_is_its_takers_alone(service):
    ada, bob = map(service[1], ("ada", "bob"))
    with created(ada) as box:
        script = "echo first; until [ -e go ]; do sleep 0.02; done; echo second >&2"
        lines = {"accept": "application/x-ndjson"}
        with ada.stream("POST", f"{box}/run", json={"command": script}, headers=lines) as answer:
            pieces = map(json.loads, answer.iter_lines())
            assert next(pieces) == {"stdout": "first\n"}
            ada.put(f"{box}/files?path=go", content=b"saved")
            second, last = pieces
        assert second == {"stderr": "second\n"} and last["result"]["exit_code"] == 0
        assert (taken := ada.post(f"{box}/snapshot", json={"name": "ready"})).is_success, taken.text
    assert bob.get("/api/v1/snapshots").json() == []
    assert bob.post(BOXES, json={"snapshot": "ready"}).status_code == 403
    assert bob.delete("/api/v1/snapshots/ready").status_code == 403
    with created(ada, snapshot="ready") as copy:
        assert ada.get(f"{copy}/files?path=go").content == b"saved"
    assert ada.delete("/api/v1/snapshots/ready").status_code == 204


def test_the_configurations_policy_is_a_ceiling_for_the_apis_sandboxes_too(service):
    sandtrail, client_of = service
    config, data = sandtrail.home / "config.toml", sandtrail.workspace / "data"
    api = client_of("an administrator")
    (data / ".env").write_text("made-up")
    before = config.read_text()
    config.write_text(
        f"{before}\n[policy]\nlimits = {{ pids = 50 }}\n"
        f"files = {{ mounts = ['{data}:ro'], hidden = ['.env'] }}"
    )
    try:
        for asked, words in [({"pids": 51}, "--pids"), ({"mounts": [f"{data}:/d"]}, "for writing")]:
            refused = api.post(BOXES, json=asked)
            assert refused.is_client_error and words in refused.json()["detail"]
        with created(api, mounts=[f"{data}:/d:ro"]) as box:
            done = api.post(f"{box}/run", json={"command": "ls -A /d; cat /d/.env"}).json()
            assert ".env" in done["stdout"] and "made-up" not in done["stdout"]
            (sandbox,) = sandtrail.show(box.rpartition("/")[2])["sandboxes"]
            assert (sandbox["limits"]["pids"], sandbox["policy"]) == ("50", str(config))
    finally:
        config.write_text(before)
        (data / ".env").unlink()


def test_nothing_is_lent_to_a_caller_even_by_a_snapshot(service, tmp_path):
    sandtrail, api = service[0], service[1]("administrator")
    (tool := tmp_path / "user/.local/bin/tool").parent.mkdir(parents=True)
    tool.write_text("lent\n")
    (tmp_path / "project").mkdir()
    local = sandtrail.with_env(HOME=f"{tmp_path}/user", PATH=f"{tool.parent}:/usr/bin")
    with local.but(workspace=tmp_path / "project").created() as name:
        assert sandtrail("exec", name, "--", "cat", tool).stdout == "lent\n"
        assert sandtrail("snapshot", name, "borrower").returncode == 0
    for asked in ({}, {"snapshot": "borrower"}):
        with created(api, **asked) as box:
            result = api.post(f"{box}/run", json={"command": f"cat {tool}"}).json()
            assert (result["exit_code"], result["stdout"]) == (1, "")
        assert sandtrail.show(box.rpartition("/")[2])["sandboxes"][0]["lent"] == {}
    assert api.delete("/api/v1/snapshots/borrower").status_code == 204


# Last, or the other tests' daemon would start twice.
@pytest.mark.parametrize("service", [1000], indirect=True)  # it would wait out each 429
def test_schemathesis_finds_no_500_and_no_answer_that_the_schema_denies(service, tmp_path):
    sandtrail, client_of = service
    api = client_of("administrator")
    with created(api, name="fuzzed") as box:
        api.post(f"{box}/run", json={"command": "touch .env; cat /etc/shadow; curl -s 127.0.0.1:1"})
        call = sandtrail.show("fuzzed")["calls"][0]["id"]
        # Known names, so that it gets past the 404s.
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\nref = "fuzzed"\ncall = "{call}"\npath = "file"'
        )
        hooks = Path(__file__).with_name("schemathesis_hooks.py")
        command = [
            Path(sys.executable).with_name("schemathesis"), "run", f"{api.base_url}/openapi.json",
            "--header=Authorization: Bearer made-up", "--seed=1", "--max-examples=5", "--phases=fuzzing",
            "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
            "--exclude-path-regex=daemon/stop|verb|watch|output|lifetime", "--request-timeout=60", "--generation-database=none",
        ]  # fmt: skip
        done = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env={"NO_PROXY": "*", "SCHEMATHESIS_HOOKS": str(hooks)},
            timeout=400,
        )
    assert done.returncode == 0, done.stdout[-8000:]
