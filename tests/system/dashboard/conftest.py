import shutil

import pytest

from tests.support import Sandtrail, require, runsc_under_test
from tests.system.dashboard.browser import Visit, chromium, running_dashboard


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "needs chromium")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A home with a token for each role, and its dashboard."""
    folder = tmp_path_factory.mktemp("site")
    sandtrail = Sandtrail(folder / "home", folder, {"SANDTRAIL_RUNSC": runsc_under_test()})
    roles = {"vera": "viewer", "otto": "operator", "host-1": "ingest"}
    tokens = {
        role: sandtrail("token", "create", name, "--role", role).stdout.strip()
        for name, role in roles.items()
    }
    try:
        with running_dashboard(sandtrail) as (base, how):
            assert "your token" in how
            yield sandtrail, base, tokens
    finally:
        sandtrail("down")


@pytest.fixture
def sandtrail(site, workspace):
    return site[0].but(workspace=workspace)


@pytest.fixture
def tokens(site):
    return site[2]


@pytest.fixture
def visit(browser, site):
    begun = Visit.begin(browser, site[1])
    yield begun
    begun.page.context.close()
    own = (f"{begun.base}/", f"blob:{begun.base}/", "data:")
    assert [url for url in begun.requests if not url.startswith(own)] == []
