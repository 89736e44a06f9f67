"""A dashboard, and a real browser on it."""

import contextlib
import re
import shutil
from dataclasses import dataclass, field

from playwright.sync_api import Page, expect, sync_playwright

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        # No name resolves, so not even a page that has gone wrong can reach out.
        flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextlib.contextmanager
def running_dashboard(sandtrail, *options):
    """Its address, and what it says about logging in."""
    with sandtrail.start("dashboard", "--port=0", *options) as process:
        try:
            said = process.stderr.readline().decode()
            assert "dashboard is at" in said, said + process.stderr.read().decode()
            yield re.search(r"http\S+", said)[0], process.stderr.readline().decode()
        finally:
            process.terminate()
        complaints = process.stderr.read().decode()
    assert (process.returncode, complaints) == (0, ""), complaints


@dataclass
class Visit:
    page: Page
    base: str
    requests: list = field(default_factory=list)
    loads: int = 0

    @classmethod
    def begin(cls, browser, base, **options):
        usual = {"viewport": {"width": 1366, "height": 860}, "timezone_id": "Asia/Tokyo"}
        visit = cls(browser.new_context(**usual | options).new_page(), base)
        visit.page.on("request", lambda request: visit.requests.append(request.url))
        visit.page.on("load", lambda _: setattr(visit, "loads", visit.loads + 1))
        return visit

    def open(self, query=""):
        self.page.goto(query if query.startswith("http") else f"{self.base}/?{query}")
        return self

    def go(self, query):
        """As Back or Forward would, which is quicker than loading the page again."""
        arrive = "q => { history.pushState({}, '', q); dispatchEvent(new Event('popstate')) }"
        self.page.evaluate(arrive, f"?{query}")
        return self

    def offer(self, token):
        self.page.locator("input[type=password]").fill(token)
        self.page.get_by_role("button", name="Log in").click()

    def log_in(self, token, query=""):
        self.open(query).offer(token)
        self.sees("Log out")
        return self

    def sees(self, text, within=".stApp"):
        expect(self.page.locator(within).first).to_contain_text(text)

    def lacks(self, text, within=".stApp"):
        expect(self.page.locator(within).first).not_to_contain_text(text)

    def follow(self, name, **how):
        self.page.get_by_role("link", name=name, **how).first.click()

    def filter_by(self, text):
        self.page.get_by_role("textbox").fill(text)
        self.page.keyboard.press("Enter")

    def open_tab(self, name):
        self.page.locator('a[href*="tab="]').get_by_text(name, exact=True).click()

    def press(self, name, in_row=None):
        place = self.page.get_by_role("row").filter(has_text=in_row) if in_row else self.page
        place.get_by_role("button", name=name, exact=True).first.click()

    def download(self, name):
        with self.page.expect_download() as started:
            self.press(name)
        return started.value.path()
