from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import ApprovalList
from sandtrail_collector.sinks.webhook import ApprovalWebhook
from tests.unit.recorders import approval


def webhook_for(folder, receiver, *approvals):
    config = Config(webhook=receiver.url, webhook_severity="critical", dashboard_url="http://d")
    return ApprovalWebhook(Home.open(folder), config, lambda: ApprovalList(list(approvals)))


def test_each_approval_is_posted_once_through_refusals_and_restarts(tmp_path, receiver):
    waiting = approval("a1", severity="low"), approval("b2")
    receiver.start().answer = lambda body: 503 if b'"a1"' in body else 200
    webhook_for(tmp_path, receiver, *waiting).run_round()
    assert [post["id"] for post in receiver.records] == ["b2"]
    receiver.answer = lambda body: 200
    for _ in range(2):
        webhook_for(tmp_path, receiver, *waiting).run_round()
    assert [post["id"] for post in receiver.records] == ["b2", "a1"]


def test_the_text_says_how_to_answer_and_has_no_markup(tmp_path, receiver):
    held = approval("a1", command="rm <!here>\n&", repository="/src/shop", agent="codex")
    webhook_for(tmp_path, receiver.start(), held).run_round()
    (post,) = receiver.records
    assert (post["type"], post["command"]) == ("approval", held.command)
    assert post["text"].endswith(
        "`sandtrail approve a1` or `sandtrail deny a1`. high: rm deletes prod.db (sandbox box, "
        "host h, user ada, repository /src/shop, agent codex); "
        r"command: rm &lt;!here&gt;\n&amp;; dashboard: http://d/?page=live&approval=a1"
    )
