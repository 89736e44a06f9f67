import pytest

from sandtrail.home.config import Config
from sandtrail.model.errors import SandtrailError
from sandtrail_runner.backends.firecracker.vmm import find_programs


@pytest.mark.parametrize("version", ["1.15.2", "1.16.0", "1.16.1", "1.16.2"])
def test_a_firecracker_that_cannot_resume_is_refused(tmp_path, version):
    for name in ("Firecracker", "Jailer"):
        (tmp_path / name.lower()).write_text(f"#!/bin/sh\necho {name} v{version}\n")
        (tmp_path / name.lower()).chmod(0o755)
    config = Config(firecracker=f"{tmp_path}/firecracker")
    if version in ("1.16.0", "1.16.1"):
        with pytest.raises(SandtrailError, match="paused and resumed; install"):
            find_programs(config)
    else:
        assert find_programs(config).version == version
