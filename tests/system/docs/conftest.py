import pytest

from tests.support import Sandtrail, require_root, runsc_under_test
from tests.system.docs.stage import Stage


@pytest.fixture(scope="package")
def reader(tmp_path_factory):
    """With the home that the pages share."""
    require_root()
    folder = tmp_path_factory.mktemp("docs")
    variables = {"SANDTRAIL_RUNSC": runsc_under_test(), "TMPDIR": str(folder)}
    sandtrail = Sandtrail(folder / "home", folder, variables)
    yield sandtrail
    sandtrail("down")


@pytest.fixture(scope="package")
def stage(reader):
    return Stage(reader.but(workspace=reader.workspace / "start"))
