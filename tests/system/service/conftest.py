import re

import httpx
import pytest

from tests.support import Sandtrail, runsc_under_test, wait_for


@pytest.fixture(scope="module")
def service(request, tmp_path_factory):
    """A daemon on TCP, and a way to ask it with a role's token."""
    folder, most = tmp_path_factory.mktemp("service"), getattr(request, "param", 6)
    for name in ("home/templates", "data", "private"):
        (folder / name).mkdir(parents=True)
    (folder / "home/config.toml").write_text(
        f'mountable = ["{folder}/data"]\nmax_sandboxes = {most}'
    )
    sandtrail = Sandtrail(folder / "home", folder, {"SANDTRAIL_RUNSC": runsc_under_test()})
    tokens = {
        name: sandtrail("token", "create", name, "--role=operator").stdout.strip()
        for name in ("ada", "bob")
    }
    log = folder / "serve.log"
    with (
        log.open("w") as stderr,
        sandtrail.with_env(SANDTRAIL_TOKEN="made-up").start(
            "serve", "--port=0", stderr=stderr
        ) as serve,
    ):
        url = wait_for(lambda: re.search(r"http://127\S+(?=\n)", log.read_text()))[0]

        def client_of(name):
            headers = {"Authorization": f"Bearer {tokens.get(name, 'made-up')}"}
            return httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)

        try:
            yield sandtrail, client_of
        finally:
            for sandbox in sandtrail.json_lines("ls"):
                if not sandbox["ended_ns"]:
                    sandtrail("stop", sandbox["id"])
            serve.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()[-3000:]
    sandtrail.assert_nothing_left()
