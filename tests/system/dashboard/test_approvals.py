from sandtrail import Client
from tests.support import wait_for
from tests.system.dashboard.browser import Visit

DIALOG = "[role=dialog]"


def test_a_click_answers_only_its_own_approval(visit, browser, sandtrail, tokens, tmp_path):
    (policy := tmp_path / "ask.toml").write_text(
        '[rules]\nask = ["database-destroyed"]\nask_seconds = 900'
    )
    names, client = ["first.db", "<b>second.db", "third.db"], Client(home=sandtrail.home)
    for name in names:
        (sandtrail.workspace / name).write_text("rows")

    def removing(name):
        run = sandtrail.start("run", f"--policy={policy}", "--", "rm", name)
        wait_for(lambda: any(name in held.message for held in client.approvals()))
        return run

    with removing(names[0]) as first, removing(names[1]) as second, removing(names[2]) as third:
        oldest, middle, _ = client.approvals()
        viewer = Visit.begin(browser, visit.base).log_in(tokens["viewer"], "page=hunt")
        viewer.follow("3 acts waiting for approval")
        viewer.sees("<b>second.db", ".approvals")
        viewer.sees(f"{oldest.user}@{oldest.host}", ".approvals")
        assert viewer.page.locator(".approvals button").count() == 0
        viewer.page.context.close()

        # The second row takes the first one's place, but not its buttons.
        visit.log_in(tokens["operator"], f"page=live&approval={middle.id}")
        visit.sees("<b>second.db", ".approvals tr.chosen")
        button = visit.page.get_by_role("button", name="Approve once").first.element_handle()
        client.deny(oldest.id)
        visit.lacks("first.db", ".approvals")
        assert button.evaluate("b => [b.isConnected, b.value]") == [False, f"approve {oldest.id}"]

        visit.press("Approve for this sandbox", in_row="third.db")
        visit.sees("third.db", DIALOG)
        client.deny(middle.id)
        visit.sees("waits no more")
        visit.press("Yes, approve it")
        assert [run.wait() for run in (first, second, third)] == [1, 1, 0]
    visit.lacks("Waiting for approval")
    assert {path.name for path in sandtrail.workspace.iterdir()} == set(names[:2])
    assert client.sql("SELECT user FROM actions WHERE action = 'approve'") == [{"user": "otto"}]
