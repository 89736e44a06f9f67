import shutil

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail_runner.host.live_folder import claimed


def test_a_claim_removes_abandoned_siblings_and_spares_held_ones(tmp_path):
    for name in ("draft-abandoned", "finished"):
        (tmp_path / name).mkdir()
    with (
        claimed(tmp_path / "draft-1", "draft-*", shutil.rmtree),
        claimed(tmp_path / "draft-2", "draft-*", shutil.rmtree),
    ):
        with (
            pytest.raises(SandtrailError, match="already running"),
            claimed(tmp_path / "draft-1", "draft-*", shutil.rmtree),
        ):
            pass
        assert {path.name for path in tmp_path.iterdir()} == {"draft-1", "draft-2", "finished"}
    assert [path.name for path in tmp_path.iterdir()] == ["finished"]
