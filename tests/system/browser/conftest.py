import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import Sandtrail, require, require_ebpf, runsc_under_test
from tests.system.browser.pages import PAGES
from tests.system.network.world import make_world


@pytest.fixture(scope="package")
def world():
    require_ebpf()
    needed = ["chromium", "ip", "openssl", "bwrap"]
    require(all(map(shutil.which, needed)), f"needs {', '.join(needed)}")
    with tempfile.TemporaryDirectory() as name, make_world(Path(name)) as made:
        for page, text in PAGES.items():
            (made.folder / "www" / page).write_text(text)
        yield made


@pytest.fixture(scope="package")
def reader(world, tmp_path_factory):
    """Outside the world, on the home that its host records into."""
    folder = tmp_path_factory.mktemp("browser")
    (workspace := folder / "workspace").mkdir()
    (workspace / ".env").write_text("API_TOKEN=made-up-7f3k9q2m5x8z\n")
    env = world.env | {"SANDTRAIL_RUNSC": runsc_under_test()}
    yield (sandtrail := Sandtrail(folder / "home", workspace, env))
    sandtrail("down")
    sandtrail.assert_nothing_left()
