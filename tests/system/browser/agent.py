"""A user's Playwright program. Usage: agent.py NAME BACKEND PASSWORD PIN SCRIPT... It prints what it saw, as JSON."""

import contextlib
import json
import os
import sys

from playwright.sync_api import Error, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import sandtrail

name, backend, password, pin, *scripts = sys.argv[1:]
seen = {"refusals": []}
network = {"allow": ["files.web.test"], "inspect": ["web.test"]}
with sandtrail.Sandbox(name=name, backend=backend, **network) as box, sync_playwright() as p:
    browser = box.browser()
    seen["endpoint"] = browser.endpoint
    for url, origin in [(f"{browser.endpoint}x", None), (browser.endpoint, "http://web.test")]:
        try:
            connect(url, origin=origin, proxy=None).close()
        except InvalidStatus as refusal:
            seen["refusals"].append(refusal.response.status_code)

    context = p.chromium.connect_over_cdp(browser.endpoint).new_context()
    context.set_default_timeout(120_000)
    behind, page = context.new_page(), context.new_page()
    page.goto("https://web.test/news.html")
    url = next(word for word in page.inner_text("body").split() if word.startswith("http"))
    with sandtrail.tool_call(box, "open_page", {"url": url}), browser.attributed():
        try:
            page.goto(url)
        except Error as error:
            seen["error"] = error.message

    page = behind
    page.goto("https://web.test/news.html")
    seen["hidden"] = page.evaluate("document.querySelector('[hidden]').textContent")
    with page.expect_download() as download:
        page.get_by_text("Report").click()
    seen["download"] = download.value.path().read_text()
    page.get_by_text("Sign in").click()
    page.get_by_label("Name").press_sequentially("ada")
    page.get_by_label("Code").press_sequentially(pin)
    page.get_by_label("Word").fill(password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/welcome.html*")
    for script in scripts:
        page.goto("https://web.test/login.html")
        page.evaluate(script)
        if "submit" in script:
            page.wait_for_url("**/welcome.html*")
    page.goto("https://web.test/login.html")
    page.get_by_label("Word").fill("Xuince-edited")
    for key in ("Home", "Delete", "q", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/welcome.html*")
    with contextlib.suppress(Error):
        page.goto(f"file://{os.getcwd()}/.env")
print(json.dumps(seen))
