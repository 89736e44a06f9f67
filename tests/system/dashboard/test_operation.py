"""The dashboard of a served daemon: behind nginx, with hosts, and when its parts fail."""

import contextlib
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support import Sandtrail
from tests.system.collector.front import running_front
from tests.system.dashboard.browser import Visit, running_dashboard
from tests.system.dashboard.nginx import PASSWORD, running_nginx

TILES = ".tiles"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A home, its dashboard and its tokens. Each test serves the daemon itself."""
    folder = tmp_path_factory.mktemp("hub")
    hub = Sandtrail(folder / "home", folder)
    hub.home.mkdir()
    (hub.home / "config.toml").write_text('silence_seconds = 3\n[roles]\nada = "viewer"')
    roles = {"vera": "viewer", "sso": "proxy", "laptop": "ingest", "builder": "ingest"}
    tokens = {
        name: hub("token", "create", name, f"--role={role}").stdout.strip()
        for name, role in roles.items()
    }
    with running_dashboard(hub) as (base, _):
        yield hub, base, tokens
    hub("down")


@contextlib.contextmanager
def served(hub):
    with hub.start("serve", "--port=0") as serve:
        try:
            yield serve, re.search(r"http://\S+", serve.stderr.readline().decode())[0]
        finally:
            serve.terminate()


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_it_never_looks_healthy_when_a_part_hangs_or_ends(browser, hub, tmp_path):
    hub, base, tokens = hub
    visit = Visit.begin(browser, base)
    with contextlib.closing(visit.page.context):
        with served(hub) as (serve, _):
            visit.log_in(tokens["vera"]).sees("No gaps", TILES)
            banner = visit.page.locator(".stale")
            (dashboard,) = hub.processes("sandtrail_dashboard")
            for pid in (serve.pid, dashboard):
                expect(banner).to_be_hidden()
                with stopped(pid):
                    expect(banner).to_be_visible()
                    expect(banner).to_contain_text("Out of date")
                    expect(visit.page.locator(".tile").first).to_have_css("filter", "grayscale(1)")
            expect(banner).to_be_hidden()
            serve.kill()
            assert_it_stays_down(visit, hub)

        with running_front(tmp_path) as clickhouse:
            on_a_server = hub.with_env(SANDTRAIL_CLICKHOUSE_URL=clickhouse.url("dashboard"))
            with served(on_a_server):
                visit.sees("No gaps", TILES)
                clickhouse.order("down")
                visit.sees(f"127.0.0.1:{clickhouse.port}", ".st-key-page-live .notice")
                visit.lacks("No gaps")
                visit.lacks("`")
                clickhouse.order("up")
                visit.sees("No gaps", TILES)
                hub("down")
                assert_it_stays_down(visit, hub)


def assert_it_stays_down(visit, hub):
    """Another page has asked after the daemon ended, and found none."""
    visit.sees("The daemon does not answer")
    visit.lacks("No gaps")
    for page, key in {"Hosts": "hosts", "Live": "live"}.items():
        visit.follow(page, exact=True)
        visit.sees("The daemon does not answer", f".st-key-page-{key}")
    assert hub.processes("sandtrail_collector") == []


def test_nginx_signs_its_users_in_and_hosts_are_listed(browser, hub, sandtrail, tmp_path):
    hub, dashboard, tokens = hub
    with (
        served(hub) as (_, url),
        running_nginx(tmp_path, dashboard, tokens["sso"], ["ada", "eve"]) as base,
        contextlib.ExitStack() as stack,
    ):

        def visit_as(user, **options):
            login = {"username": user, "password": PASSWORD}
            visit = Visit.begin(
                browser, base, ignore_https_errors=True, http_credentials=login, **options
            )
            stack.callback(visit.page.context.close)
            return visit

        def host(name):
            own = sandtrail.but(home=tmp_path / name).with_env(
                SANDTRAIL_HUB=url, SANDTRAIL_HUB_TOKEN=tokens[name], SANDTRAIL_HOST_NAME=name
            )
            stack.callback(own, "down")
            return own

        laptop, builder = host("laptop"), host("builder")
        run = laptop.run("true")
        builder("ls")
        visit = visit_as("ada").open("page=hosts")
        visit.sees("ada (viewer)")
        for name in ("laptop", "builder"):
            visit.sees("reporting", f"tr:has-text('{name}')")
        visit.follow("laptop")
        visit.follow(run.name)
        visit.sees("complete record")
        assert run.name in visit.download("Report").read_text()
        laptop("down")
        visit.follow("Findings")
        visit.follow(re.compile("laptop has been silent"))
        visit.follow("See the hosts")
        visit.sees("silent", "tr:has-text('laptop')")
        visit.sees("reporting", "tr:has-text('builder')")
        visit.page.screenshot(path=tmp_path / "hosts.png")
        assert all(asked.startswith((base, "blob:", "data:")) for asked in visit.requests)

        assert visit_as("nobody").page.request.get(base).status == 401
        eve = visit_as("eve", extra_http_headers={"X-Forwarded-User": "ada"})
        eve.open().sees("roles in the daemon's configuration does not have eve")
