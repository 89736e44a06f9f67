"""How soon the dashboard shows an event, and each page, in a real browser over a large history.

Usage: python -m benchmarks.dashboard [--events N] [--home DIR]
A home that is given and filled is used again.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import history
from sandtrail import Client, Sandbox
from tests.support import Sandtrail
from tests.system.dashboard.browser import Visit, chromium, running_dashboard

ROUNDS = 5
# As a click on a link does it.
FOLLOW = """query => {
    const link = Object.assign(document.createElement("a"), { href: "?" + query });
    document.querySelector(".panel").append(link); link.click(); link.remove();
}"""
SHOWS = "text => document.querySelector('.stApp')?.innerText.includes(text)"


def seconds_until(visit: Visit, text: str, started: float) -> float:
    visit.page.wait_for_function(SHOWS, arg=text, polling=20, timeout=120_000)
    return time.time() - started


def page_seconds(visit: Visit, query: str, text: str) -> float:
    visit.page.evaluate(FOLLOW, "page=hunt&mode=secret")
    seconds_until(visit, "Finds it redacted or not", 0)
    visit.page.wait_for_function(
        "() => document.querySelector('[data-test-script-state=notRunning]')"
    )
    started = time.time()
    visit.page.evaluate(FOLLOW, query)
    return seconds_until(visit, text, started)


def pages(home: Path) -> dict[str, tuple[str, str]]:
    (trace_id,) = (view := Client(home=home).timeline("large", None, 0)).traces
    flood, job = [f"ref={trace_id}&call={row.id}" for row in view.page.rows if row.events][:2]
    sql = "SELECT exe, count() FROM events GROUP BY exe"
    return {
        "Live": ("period=7d", "Running sandboxes"),
        "Records": ("page=records", "Latest command"),
        "Findings": ("page=findings", "Acknowledge"),
        "Trace": (f"ref={trace_id}", "linked"),
        "A usual call": (job, "linked"),
        "Largest call": (flood, "Too many events"),
        "Its files": (f"{flood}&tab=files", "First by"),
        "Its events, page 5,000": (f"{flood}&tab=events&offset=250000", "Rows 250,001"),
        "Its hosts": (f"{flood}&tab=hosts", "It tried no host"),
        "Search for a file": ("page=hunt&q=json/decoder.py", "For example"),
        "Search, nearly all": ("page=hunt&q=workspace", "For example"),
        "SQL": (f"page=hunt&mode=sql&sql={sql}", "/usr/bin/git"),
    }


def event_seconds(visit: Visit, home: Path, workspace: Path) -> list[float]:
    visit.open("period=7d")
    lags = []
    with Sandbox(workspace, home=home) as box:
        for _ in range(4 * ROUNDS):
            time.sleep(random.random())
            (secret := workspace / f".env.{time.time_ns()}").touch()
            box.run(["cat", secret.name])
            shown = seconds_until(visit, secret.name + ", where", 0)
            lags.append(
                shown - next(Client(home=home).events(box.id, path=secret.name)).time_ns / 1e9
            )
    return lags


def report(name: str, figures: list[float], floor: float) -> None:
    typical = statistics.median(figures)
    spread = f"{min(figures):.2f} to {max(figures):.2f}"
    print(f"{name:<24}{typical:5.2f} s ({spread})  ×{typical / floor:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--home", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        home, workspace = arguments.home or Path(folder, "home"), Path(folder, "workspace")
        workspace.mkdir()
        if not home.exists():
            history.fill(home, arguments.events, arguments.events // 10)
        sandtrail = Sandtrail(home, workspace)
        Client(home=home).findings()  # loads and reviews it all
        print(f"{Client(home=home).sql('SELECT count() AS n FROM events')[0]['n']:,} events")
        with running_dashboard(sandtrail) as (base, how):
            visit = Visit.begin(browser, base).log_in(how.split()[-1])
            empty = [page_seconds(visit, "page=hunt&mode=sql", "To begin") for _ in range(ROUNDS)]
            report("A page without data", empty, floor := statistics.median(empty))
            for name, page in pages(home).items():
                report(name, [page_seconds(visit, *page) for _ in range(ROUNDS)], floor)
            report("Event to screen", event_seconds(visit, home, workspace), floor)
        sandtrail("down")


main()
