"""Cells on a root whose Python has nothing but its standard library."""

import os
import sysconfig

import pytest

from sandtrail import Sandbox, SandtrailError
from tests.support import W


@pytest.fixture
def image(tmp_path):
    """Empty, until the host's /usr is mounted."""
    (root := tmp_path / "root").mkdir()
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "usr").mkdir()
    return root


def test_cells_need_only_a_python(sdk_options, image, workspace):
    (workspace / "old.db").write_text("x")
    with Sandbox(**sdk_options, image=image, mounts=["/usr:/usr:ro"]) as box:
        assert (
            box.run_code("import os, sys; x = 6 * 7; 'ipykernel' in sys.modules").output
            == "False\n"
        )
        cell = box.run_code("print('before')\n!rm old.db; echo $TRACEPARENT\nx")
        assert cell.output == f"before\n00-{cell.trace_id}-{cell.span_id}-01\n42\n"
        assert cell.effects.deleted == [f"{W}/old.db"] and cell.effects.complete
        assert box.run_code("open('made', 'w').close()").effects.created == [f"{W}/made"]
        endless = box.run_code("while True: os.system('sleep 100')", timeout=0.5)
        assert endless.error.name == "TimeoutError" and "variables are kept" in endless.output
        assert box.run_code("os._exit(x)").error.name == "KernelDied"
        assert box.run_code("x").error.name == "NameError"
        where = "import os; os.environ.get('A'), os.getcwd() == '/usr'"
        assert box.run_code(where, env={"A": "b"}, cwd="/usr").output == "('b', True)\n"
        assert box.run_code(where).output == "(None, False)\n"
        if os.path.exists("/usr/bin/node"):
            assert box.run_code("6 * 7", language="javascript").output == "42\n"


@pytest.mark.parametrize("each_backend", ["gvisor"], indirect=True)
def test_an_images_own_ipykernel_is_used(sdk_options, image):
    packages = sysconfig.get_path("purelib")
    mounts = ["/usr:/usr:ro", f"{packages}:/packages:ro"]
    with Sandbox(**sdk_options, image=image, mounts=mounts, env={"PYTHONPATH": "/packages"}) as box:
        assert box.run_code("%time x = 1").error is None


@pytest.mark.parametrize("each_backend", ["gvisor"], indirect=True)
def test_an_image_without_python_or_node(sdk_options, image):
    with Sandbox(**sdk_options, image=image) as box:
        for language, words in {"python": "no python3", "javascript": "has no node"}.items():
            with pytest.raises(SandtrailError, match=words):
                box.run_code("1", language=language)
