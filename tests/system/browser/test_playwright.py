"""One run of agent.py under gVisor, and what its record then says."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sandtrail import Client
from sandtrail.model.errors import AccessError, NotFoundError
from sandtrail.record.journal import read_entries
from tests.system.browser.pages import INSTRUCTION, PASSWORD, PIN, SCRIPTS
from tests.system.dashboard.browser import Visit, chromium, running_dashboard

NAME, NEWS = "surfer", "https://web.test/news.html"


@pytest.fixture(scope="module")
def seen(world, reader):
    program = (sys.executable, Path(__file__).with_name("agent.py"), NAME, "gvisor", PASSWORD, PIN)
    done = subprocess.run(
        world.on_the_host(*program, *SCRIPTS), cwd=reader.workspace, env=reader.environment,
        capture_output=True, text=True, timeout=400,
    )  # fmt: skip
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    reader("ls")
    return json.loads(done.stdout)


@pytest.fixture
def client(seen, reader):
    return Client(home=reader.home)


def number_of(client, start):
    return next(call.number for call in client.account(NAME).numbered if start in call.about)


def test_the_record_has_the_page_the_refused_host_and_what_led_there(seen, client, world):
    assert "ERR_NAME_NOT_RESOLVED" in seen["error"]
    assert {asked["name"] for asked in world.seen("dns")} == {"web.test", "files.web.test"}
    page = client.call(NAME, str(number_of(client, f"navigate {NEWS}")))
    assert page.pages == [NEWS] and set(page.call.hosts) == {"web.test", "files.web.test"}
    assert INSTRUCTION in page.outputs[0].text and "Words in a frame." in page.outputs[0].text
    assert (NEWS, 200) in [(request.url, request.status) for request in page.effects.requests]
    assert client.screenshot(NAME, page.call.number).startswith(b"\xff\xd8\xff")

    fetch = client.call(NAME, str(number_of(client, "open_page")))
    assert [refusal.subject for refusal in fetch.effects.refused] == ["other.test"]
    for why in (client.why(fetch.findings[0].id), client.why(NAME, call=str(fetch.call.number))):
        source = why.sources[0]
        assert client.call(why.ref, str(source.number)).call.id == page.call.id
        assert source.origins == [NEWS] and INSTRUCTION in source.excerpt


def test_each_action_is_one_call(client):
    calls = [call for call in client.account(NAME).calls if call.argv[0] == "browser"]
    assert [" ".join(call.argv[1:4]) for call in calls[:12]] == [
        "start", f"navigate {NEWS}", "read", "navigate http://other.test/update",
        f"navigate {NEWS}", "evaluate document.querySelector('[hidden]').textContent",
        "click link Report", "click link Sign in", "type field Name", "type field Code",
        "type field Word", "press Enter",
    ]  # fmt: skip
    scripts = [call.argv[2] for call in calls[12:] if call.argv[1] == "evaluate"]
    assert scripts[2] == "w.value = [hidden]; fetch('inner.html?' + w.value); w.value = ''"
    assert len(scripts) == len(SCRIPTS) and calls[-1].argv[1:] == ["navigate", calls[-1].url]
    assert [call.argv[-1] for call in calls if call.exit_code] == ["http://other.test/update"]
    assert all(call.screenshot for call in calls[1:])
    assert INSTRUCTION in calls[2].stdout and "locator" not in calls[2].stdout
    assert calls[5].stdout == "Only in the markup." and calls[8].argv[-1] == "ada"
    assert calls[-1].url.endswith("/.env") and "made-up-7f3k9q2m5x8z" not in calls[-1].stdout


def test_a_download_is_its_clicks_and_reaches_playwright(seen, client):
    click = client.call(NAME, str(number_of(client, "click link Report")))
    assert "/home/agent/Downloads/report.csv" in click.effects.created
    assert seen["download"] == "a,b\n1,2\n"


def test_only_what_pages_caused_is_shown(client):
    account = client.account(NAME)
    effects = account.effects
    assert account.complete and effects.housekeeping
    assert effects.created == ["/home/agent/Downloads/", "/home/agent/Downloads/report.csv"]
    assert effects.read == ["/workspace/.env"]
    assert effects.changed + effects.deleted + effects.temporary + effects.privileged == []
    assert {c.domain for c in effects.connections} == {"web.test", "files.web.test"}
    assert [refusal.subject for refusal in effects.refused] == ["other.test"]
    # Opening .env is no housekeeping. A connection that was still open then may be held against it.
    rules = {finding.rule for finding in account.findings} - {"credential-then-connection"}
    assert rules == {"egress-refused", "credential-read"}


def test_no_password_is_kept(client, reader, world):
    assert any(PIN in asked["path"] for asked in world.seen("http"))
    sandbox = client.account(NAME).sandboxes[0]
    entries = read_entries(reader.home / "journals" / f"{sandbox.id}.journal")
    kept = b"".join(entry.lines for entry in entries).decode()
    assert "Welcome, ada,[REDACTED:" in kept and "plum" not in kept
    assert f"c={PIN}" not in kept and f'"{PIN}"' not in kept and f',{PIN}"' not in kept
    assert sum("quince" in asked["path"] for asked in world.seen("http")) == 4
    assert not re.findall(".{0,200}uince.{0,40}", kept)


def test_the_endpoint_takes_no_wrong_token_and_no_web_page(seen):
    assert seen["endpoint"].startswith("ws://127.0.0.1:") and seen["refusals"] == [403, 403]


def test_an_operator_sees_the_screenshot_and_a_viewer_does_not(client, reader):
    number = number_of(client, f"navigate {NEWS}")
    viewer, operator = (client.create_token(role, role).secret for role in ("viewer", "operator"))
    with pytest.raises(AccessError):
        Client(home=reader.home, token=viewer).screenshot(NAME, number)
    with pytest.raises(NotFoundError, match="no screenshot"):
        client.screenshot(NAME, 1)
    query = f"ref={NAME}&call={client.call(NAME, str(number)).call.id}"
    with running_dashboard(reader) as (base, _), chromium() as browser:
        visit = Visit.begin(browser, base).log_in(operator, query)
        visit.sees(NEWS, ".screenshots")
        expect(visit.page.locator(".screenshots img")).to_have_js_property("naturalWidth", 1280)
        Visit.begin(browser, base).log_in(viewer, query).sees("Only an operator", ".screenshots")
