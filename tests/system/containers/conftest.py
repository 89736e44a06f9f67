import json
import tempfile
from pathlib import Path

import pytest

from tests.support import Sandtrail, require_root, runsc_under_test
from tests.system.containers.engine import running_docker


@pytest.fixture(scope="package")
def recording():
    """The home into which the engine's runtime `sandtrail` records."""
    with tempfile.TemporaryDirectory() as folder:
        sandtrail = Sandtrail(Path(folder, "home"), Path(folder), {"SANDTRAIL_RUNSC": runsc_under_test()})  # fmt: skip
        yield sandtrail
        sandtrail("down")


@pytest.fixture(scope="package")
def docker(recording):
    require_root()
    with running_docker(json.loads(recording("runtime", "--config", "docker").stdout)) as engine:
        yield engine
