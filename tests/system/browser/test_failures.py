"""Programs that are no Chromium stand in for it."""

import pytest

from sandtrail import Sandbox, SandtrailError

pytestmark = pytest.mark.parametrize("each_backend", ["bubblewrap"], indirect=True)


def test_a_browser_that_does_not_start_says_why(sdk_options, workspace):
    scripts = {
        "absent": (None, "has no Chromium"),
        "crashes": ("echo no display >&2; exit 3", "ended with status 3: no display"),
        "floods": ("exec yes >&4", "over 64 MiB"),
        "babbles": (r"""printf '[1]\0{"id":[],"sessionId":7}\0\377\0' >&4""", "has been closed"),
    }
    with Sandbox(**sdk_options) as box:
        for name, (script, complaint) in scripts.items():
            if script:
                (workspace / name).write_text(f"#!/bin/sh\n{script}\n")
                (workspace / name).chmod(0o755)
            with pytest.raises(SandtrailError, match=complaint):
                box.browser(executable=f"/workspace/{name}")
        assert box.run("echo still here").stdout == "still here\n"
