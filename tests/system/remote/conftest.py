import re
from types import SimpleNamespace

import httpx
import pytest

from sandtrail import Sandbox
from tests.support import Sandtrail, runsc_under_test, wait_for


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    """One on TCP. `daemon.as_("ada")` is what `Sandbox` needs to reach it, from another home."""
    folder = tmp_path_factory.mktemp("remote")
    (folder / "home/templates").mkdir(parents=True)
    (folder / "home/config.toml").write_text('mountable = ["@common"]')
    sandtrail = Sandtrail(folder / "home", folder, {"SANDTRAIL_RUNSC": runsc_under_test()})
    log = folder / "serve.log"
    with (
        log.open("w") as stderr,
        sandtrail.with_env(SANDTRAIL_TOKEN="made-up").start(
            "serve", "--port=0", stderr=stderr
        ) as serve,
    ):
        try:
            url = wait_for(lambda: re.search(r"http://127\S+(?=\n)", log.read_text()))[0]
            tokens = {"administrator": "made-up"}

            def api(name):
                headers = {"Authorization": f"Bearer {tokens[name]}"}
                return httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)

            for name, role in {"ada": "operator", "bob": "operator", "vic": "viewer"}.items():
                made = api("administrator").post(
                    "/api/v1/tokens", json={"name": name, "role": role}
                )
                tokens[name] = made.json()["secret"]
            yield SimpleNamespace(
                sandtrail=sandtrail,
                api=api,
                as_=lambda name: {"url": url, "token": tokens[name], "home": folder / "afar"},
            )
        finally:
            serve.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()[-3000:]
    sandtrail.assert_nothing_left()
    assert not list((folder / "afar/journals").glob("*"))


@pytest.fixture(scope="package")
def box(daemon):
    with Sandbox(**daemon.as_("ada")) as sandbox:
        yield sandbox
