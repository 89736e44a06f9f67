from sandtrail.model.findings import Finding
from sandtrail.summary.accounts import build_account
from sandtrail_collector.investigation.report import report
from tests.unit.sandtrail.summary.builders import create, sandbox

MARKUP = "<script>alert(1)</script>"


def test_captured_text_is_only_text():
    event = create(f"/{MARKUP}", seq=1)
    account = build_account(MARKUP, None, [sandbox()], [], [], [event])
    where = {"time_ns": 1, "sandbox": "box", "sandbox_id": "box", "events": [1]}
    account.findings = [Finding(id="f", rule=MARKUP, severity="high", message=MARKUP, **where)]
    page = report(account, {("box", 1): event})
    assert "<script" not in page and "created /&lt;script&gt;" in page


def test_an_incomplete_record_says_so():
    account = build_account("box", None, [sandbox(recorded=False)], [], [], [])
    assert "The record is incomplete" in report(account, {})
