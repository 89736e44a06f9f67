"""A click does what was meant, and what is on screen can be found and read."""

import contextlib
import re
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from sandtrail import Client, Finding
from sandtrail.record.journal import Kind
from tests.support import Journal, new_name, new_trace, otlp_json, otlp_span, wait_for

DETAILS = ".st-key-panel-details"
SCRIPT = f"""for n in $(seq 45); do echo line $n > file-$n; done; rm old.db; echo it was printed
: {"padding " * 100}; exit 3 # its-true-end"""
# No cell with a command, a path or a message is squeezed, and the page does not overflow.
IS_READABLE = """() => {
    const widths = [...document.querySelectorAll("td[data-main]:not(:empty), .timeline-row .named")]
        .map(cell => cell.getBoundingClientRect().width);
    const main = document.querySelector(".stMain");
    return widths.length && Math.min(...widths) > 170 && main.scrollWidth <= main.clientWidth;
}"""


@pytest.fixture(scope="module")
def run(site, tmp_path_factory):
    sandtrail = site[0].but(workspace=tmp_path_factory.mktemp("workspace"))
    (sandtrail.workspace / "old.db").write_text("rows")
    trace_id, parent = new_trace()
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "shell",
        "gen_ai.tool.call.result": "the agent's word",
    }
    sandtrail("import", "-", stdin=otlp_json(otlp_span(trace_id, 1, tool)))
    return sandtrail.shell(SCRIPT, f"--traceparent={parent(1)}", status=3)


@contextlib.contextmanager
def cpu_load(visit):
    """Both ends are slow: the server competes for its core, and the browser is throttled."""
    devtools = visit.page.context.new_cdp_session(visit.page)
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": 2})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinning:
        try:
            yield
        finally:
            spinning.kill()


def test_no_refresh_undoes_a_click_or_back_under_load(visit, tokens, run):
    # Every timer of a second or more fires five times as often, so refreshes cross the clicks.
    visit.page.add_init_script("""{
        const usual = setInterval;
        window.setInterval = (act, ms) => usual(act, ms >= 1000 ? ms / 5 : ms);
    }""")
    events = f"ref={run.name}&tab=events"
    visit.log_in(tokens["viewer"], events).sees("process.exec", DETAILS)
    visit.filter_by("delete")
    visit.lacks("process.exec", DETAILS)
    history = visit.page.evaluate("history.length")
    with cpu_load(visit):
        for _ in range(2):
            for title, page in {"Live": "live", "Findings": "findings"}.items():
                visit.follow(title, exact=True)
                visit.sees("Severity", f".st-key-page-{page}")
                assert visit.page.url == f"{visit.base}/?page={page}"
            visit.page.evaluate("history.go(-2)")
            visit.sees("file.delete", DETAILS)
            expect(visit.page.get_by_role("textbox")).to_have_value("delete")
            assert visit.page.url == f"{visit.base}/?{events}&q=delete"
    assert (visit.page.evaluate("history.length"), visit.loads) == (history + 2, 1)


def test_filters_find_what_is_shown(visit, tokens, run):
    account = run.account()
    visit.log_in(tokens["viewer"], "page=records")
    ids = account["sandboxes"][0]["id"], account["calls"][0]["id"], account["calls"][0]["trace_id"]
    words = f"  FAILED   {run.name} its-true-end seq {' '.join(ids)} "
    visit.filter_by(f"{words} nothing-has-this")
    visit.sees("No run fits the filter")
    visit.filter_by(words)
    visit.sees(re.compile(f"{run.name}.*its-true-end.*exit 3 failed"), "tbody")
    visit.follow(run.name)
    visit.sees("the agent's word", DETAILS)
    visit.sees("All of itit was printed", DETAILS)

    visit.open_tab("Raw events")
    visit.sees("Seq", DETAILS)
    for text, row in {
        "delete": "file.delete/workspace/old.db",
        " file-45  write": "created /workspace/file-45",
        "exit failed": "process.exitexit 3",
    }.items():
        visit.filter_by(text)
        expect(visit.page.locator(f"{DETAILS} tbody tr")).to_contain_text([row])
        expect(visit.page.locator(f"{DETAILS} tbody tr")).to_have_count(1)
    visit.filter_by("delete file-45")
    visit.sees("No event fits the filter “delete file-45”")
    visit.follow("Clear the filter")
    visit.sees("Rows 1 to 50")

    visit.open_tab("Diff")
    visit.sees("Files 1 to 40 of 46")
    visit.follow("Next →")
    visit.sees("+line 9", ".patch")
    visit.open_tab("Files")
    visit.sees("First by", DETAILS)
    visit.filter_by("created file-45")
    expect(visit.page.locator(f"{DETAILS} tbody tr")).to_have_count(1)
    visit.page.locator(DETAILS).get_by_role("link", name="Diff").click()
    expect(visit.page.locator(".patch .added")).to_have_text(["+line 45"])


def test_narrow_screens_stay_readable(visit, tokens, run):
    visit.log_in(tokens["operator"])
    for query, shown in {
        f"page=live&q={run.name}": "old.db",
        "page=records": "its-true-end",
        "page=findings": "old.db",
        "page=hunt&q=rm+old.db%3B+echo": "its-true-end",
        f"ref={run.name}&tab=events": "process.exec",
    }.items():
        visit.go(query).sees(shown)
        for width in (390, 800, 1100, 1400):
            visit.page.set_viewport_size({"width": width, "height": 860})
            wait_for(lambda: visit.page.evaluate(IS_READABLE))


def test_an_old_finding_is_still_open(visit, sandtrail, tokens):
    journal = Journal(sandtrail, name := new_name())
    found = Finding(
        id=name, rule="old", severity="high", message="from long ago", time_ns=1,
        sandbox=name, sandbox_id=name,
    )  # fmt: skip
    journal.writer.append(Kind.FINDINGS, [found])
    journal.finish()
    visit.log_in(tokens["viewer"], f"q={name}").sees("1 high", ".tile.high")
    visit.sees("from long ago")


def test_an_expired_login_says_so_and_keeps_the_place(visit, sandtrail, tokens, run):
    client = Client(home=sandtrail.home)
    visit.open(f"ref={run.name}&tab=files").sees("Log in")
    for seconds in (3, 12, 48):  # a slow machine may not get in before it expires
        expires_ns = time.time_ns() + seconds * 10**9
        visit.offer(client.create_token(new_name(), "viewer", expires_ns=expires_ns).secret)
        visit.sees(re.compile("Log out|expired"))
        if visit.page.get_by_text("Log out").count():
            break
        visit.page.reload()
    visit.sees("that token expired")
    visit.lacks(run.name)
    visit.page.reload()
    visit.sees("Your login has ended")
    visit.offer(tokens["viewer"])
    visit.sees("file-1", DETAILS)
