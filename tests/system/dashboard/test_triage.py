import os
import re

from playwright.sync_api import expect

from sandtrail.sdk.client import Client
from tests.support import raise_findings, wait_for

DIALOG = "[role=dialog]"


def statuses(sandtrail, rule):
    return {f.id: f.status for f in Client(home=sandtrail.home).findings() if f.rule == rule}


def is_readable_at_each_width(visit, name, main="td[data-main]"):
    for width in (390, 800, 1400):
        visit.page.set_viewport_size({"width": width, "height": 860})
        fits = """([main, width]) => innerWidth == width
            && document.querySelector(main).clientWidth > 250
            && document.querySelector('.stMain').scrollWidth <= width"""
        wait_for(lambda: visit.page.evaluate(fits, [main, width]))  # noqa: B023
        if folder := os.environ.get("SANDTRAIL_SCREENSHOTS"):
            visit.page.screenshot(path=f"{folder}/{name}-{width}.png", animations="disabled")


def test_a_button_keeps_its_finding_and_a_cancelled_reason_is_gone(visit, sandtrail, tokens):
    where = {"rule": "kept", "user": "ada", "host": "build-1"}
    (meant,) = raise_findings(sandtrail.home, **where, sandbox="first-box", time_ns=10**18)
    visit.log_in(tokens["operator"], "page=findings&rule=kept").sees("ada@build-1", "tbody")
    visit.page.get_by_role("button", name="Suppress", exact=True).focus()
    (newer,) = raise_findings(sandtrail.home, **where, sandbox="second-box")
    visit.sees("second-box", "tbody tr")
    for cancel in (lambda: visit.press("Cancel"), lambda: visit.page.keyboard.press("Escape")):
        visit.page.keyboard.press("Enter")
        visit.sees(re.compile("first-box.*build-1.*2001-09-09 10:46:40 JST"), DIALOG)
        expect(visit.page.get_by_label("Reason")).to_have_value("")
        visit.page.get_by_label("Reason").fill("not meant")
        cancel()
        expect(visit.page.locator(DIALOG)).to_have_count(0)
        visit.page.locator(f"button[value='suppress {meant}']").focus()
    visit.page.keyboard.press("Enter")
    expect(visit.page.get_by_label("Reason")).to_have_value("")
    visit.page.get_by_label("Reason").fill("meant")
    visit.page.keyboard.press("Enter")
    visit.lacks("first-box")
    assert statuses(sandtrail, "kept") == {meant: "suppressed", newer: "open"}


def test_a_group_is_decided_as_it_was_counted_and_then_excepted(visit, sandtrail, tokens):
    noisy = {
        "rule": "noisy",
        "host": "build-1",
        "repository": "git.example/team/shop",
        "user": "ada",
    }
    noisy["message"] = "rm deleted /workspace/tests/fixtures/orders.db, which held 1,204 rows"
    counted = raise_findings(sandtrail.home, 60, **noisy)
    (other,) = raise_findings(sandtrail.home, **noisy | {"host": "build-2"})
    visit.log_in(tokens["operator"], "page=findings&rule=noisy").sees("61 findings")
    is_readable_at_each_width(visit, "queue")
    visit.follow("Groups")
    expect(visit.page.locator("tbody tr")).to_have_count(2)
    is_readable_at_each_width(visit, "groups")
    visit.press("Acknowledge all", in_row="build-1")
    visit.sees("Acknowledge 60 findings?", DIALOG)
    (late,) = raise_findings(sandtrail.home, **noisy)
    visit.press("Yes, acknowledge them")
    expect(visit.page.locator(DIALOG)).to_have_count(0)
    assert statuses(sandtrail, "noisy") == dict.fromkeys(counted, "acknowledged") | {
        other: "open",
        late: "open",
    }

    visit.press("Add exception", in_row="build-2")
    expect(visit.page.get_by_label("Host", exact=True)).to_have_value("build-2")
    visit.press("Yes, add it")
    visit.sees("needs a reason", DIALOG)
    is_readable_at_each_width(visit, "add", DIALOG)
    visit.page.get_by_label("Reason").fill("the tests rebuild it")
    visit.press("Yes, add it")
    expect(visit.page).to_have_url(re.compile("view=exceptions"))
    raise_findings(sandtrail.home, 7, **noisy | {"host": "build-2"})
    visit.sees("last matched", "tbody")
    is_readable_at_each_width(visit, "exceptions")
    visit.press("Revoke")
    visit.press("Yes, revoke it")
    visit.sees("revoked by otto", "tbody")
    visit.follow("7", exact=True)
    visit.sees("suppressed by otto: the tests rebuild it (exception", "tbody")


def test_a_viewer_previews_the_undo_and_is_offered_no_triage(visit, sandtrail, tokens):
    for name in ("shop.db", "notes"):
        (sandtrail.workspace / name).write_text("rows\n")
    run = sandtrail.shell("rm shop.db; echo theirs > notes; touch new")
    (sandtrail.workspace / "notes").write_text("mine, later\n")
    visit.log_in(tokens["viewer"], f"page=findings&q={run.name}").follow("Undo?")
    visit.sees(re.compile(r"removenew.*restoreshop.db \(deleted\).*skipnotes"), ".undo")
    is_readable_at_each_width(visit, "undo")
    assert not (sandtrail.workspace / "shop.db").exists()
    command = visit.page.locator(".undo code").inner_text().split()
    assert "restore  shop.db (deleted)" in sandtrail(*command[1:]).stdout
    for view, shown in {"Queue": "shop.db", "Groups": "Sandboxes", "Exceptions": "webhook"}.items():
        visit.follow(view, exact=True)
        visit.sees(shown)
        expect(visit.page.locator(".st-key-page-findings .panel button")).to_have_count(0)
