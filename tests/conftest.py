import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import (
    CHECKOUT,
    DATABASE_PREFIX,
    PLAIN_USER,
    SERVER_VARIABLE,
    Sandtrail,
    require,
    require_ebpf,
    require_root,
    runsc_under_test,
    server_variables,
    suite_server,
    with_pips_index,
)
from tests.system.collector.front import running_front

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")
# A shell's background job ignores these, and so would the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


# They reach into the embedded database's folder.
EMBEDDED_ONLY = (
    "test_run_does_not_depend_on_the_database",
    "test_a_home_with_a_long_and_odd_path",
    "test_a_deleted_database_is_rebuilt",
    "test_reindex_mends_a_damaged_database",
    "test_verify_finds_each_kind_of_tampering",
    "test_triage_lasts_through_a_rebuilt_database",
    "test_the_real_exporter_over_tcp_with_gzip",
    "test_who_acted_is_journaled",
)


@pytest.fixture(scope="session", autouse=True)
def server_for_the_suite(tmp_path_factory):
    """The variable is a real server's URL, or `front`."""
    if not (url := os.environ.get(SERVER_VARIABLE)):
        yield
        return
    from sandtrail_collector.store.server import Server

    with contextlib.ExitStack() as stack:
        if url == "front":
            url = stack.enter_context(running_front(tmp_path_factory.mktemp("front"))).url()
        cluster = os.environ.get("SANDTRAIL_TEST_CLICKHOUSE_CLUSTER", "")
        suite_server.update(SANDTRAIL_CLICKHOUSE_URL=url, SANDTRAIL_CLICKHOUSE_CLUSTER=cluster)
        yield
        client = Server.at(url).connect(None, {})
        everywhere = f"ON CLUSTER '{cluster}'" if cluster else ""
        for (name,) in client.query("SELECT name FROM system.databases").result_rows:
            if name.startswith(DATABASE_PREFIX):
                client.command(f"DROP DATABASE {name} {everywhere} SYNC")


@pytest.fixture(autouse=True)
def same_server_for_the_sdk(request):
    """A client in this process would start a daemon without the server's URL."""
    if not suite_server:
        return
    if request.node.originalname in EMBEDDED_ONLY:
        pytest.skip("needs the embedded database")
    if "sandtrail" in request.fixturenames and "alone" not in request.fixturenames:
        request.getfixturevalue("sandtrail")("ls")


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory, server_for_the_suite):
    """One home, and so one daemon, for the tests that do not disturb it."""
    folder = tmp_path_factory.mktemp("shared")
    yield folder / "home"
    Sandtrail(folder / "home", folder)("down")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def sandtrail(shared_home, workspace):
    return Sandtrail(shared_home, workspace, {"SANDTRAIL_RUNSC": runsc_under_test()})


@pytest.fixture
def alone(sandtrail, tmp_path):
    """With a new home of its own."""
    own = sandtrail.but(home=tmp_path / "home")
    yield own
    own("down")


@pytest.fixture
def bubblewrap(sandtrail):
    require_ebpf()
    require(shutil.which("bwrap"), "needs bubblewrap")
    return sandtrail.but(backend="bubblewrap")


@pytest.fixture(params=["gvisor", "bubblewrap"])
def each_backend(request, sandtrail):
    return request.getfixturevalue("bubblewrap") if request.param == "bubblewrap" else sandtrail


@pytest.fixture
def sdk_options(each_backend, monkeypatch):
    """What to give `Sandbox` to get the same back end and home as `each_backend`."""
    for name in [*os.environ]:
        if name.startswith(("SANDTRAIL_", "OTEL_", "SUDO_", "TRACEPARENT")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SANDTRAIL_RUNSC", each_backend.env["SANDTRAIL_RUNSC"])
    for name, value in server_variables(each_backend.home).items():
        monkeypatch.setenv(name, value)
    return {name: getattr(each_backend, name) for name in ("workspace", "backend", "home")}


@pytest.fixture(scope="session")
def installed():
    """A folder that every user can read, with the wheel installed as a user would install it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        uv, python = Path(sys.executable).with_name("uv"), ("--python", folder / "bin/python")

        def run(*command):
            subprocess.run(command, check=True, cwd=folder, umask=0o022, env=with_pips_index())

        run(sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, CHECKOUT)
        run("/usr/bin/python3", "-m", "venv", "--without-pip", folder)
        # uv brings the wheel's dependencies a minute sooner than pip, which installs the wheel itself.
        (wheel,), pinned = folder.glob("*.whl"), ("--constraint", CHECKOUT / "constraints.txt")
        run(uv, "pip", "install", *python, "--link-mode=copy", *pinned, wheel)
        run(sys.executable, "-m", "pip", *python, "install", "--no-compile", "--no-deps", "--force-reinstall", wheel)  # fmt: skip
        _compile_what_is_used(folder)
        runsc = Path(runsc_under_test())
        shutil.copy(runsc, folder / "runsc")
        if (helpers := runsc.with_name("gvisor-bin")).exists():
            shutil.copytree(helpers, folder / helpers.name)
        yield folder


def _compile_what_is_used(folder):
    """Compiling all of it takes a minute, and a plain user could not keep what it compiles."""
    own = [*folder.glob("lib/*/site-packages/sandtrail*")]
    modules = "sandtrail_collector.daemon, sandtrail_runner.network.gateway.server, chdb, clickhouse_connect, sandtrail_runner.sandbox.lifecycle, sandtrail_probes.seccheck.source, sandtrail_runner.network.gateway.authority, openai"
    for words in (["-m", "compileall", "-q", *own], ["-c", f"import {modules}"]):
        subprocess.run([folder / "bin/python", "-I", *words], check=True, umask=0o022)


@pytest.fixture
def plain_user(installed):
    require_root()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "project").mkdir()
        for owned in (folder, folder / "project"):
            os.chown(owned, PLAIN_USER, PLAIN_USER)
        user = Sandtrail(
            folder / "state",
            folder / "project",
            {"SANDTRAIL_RUNSC": str(installed / "runsc"), "HOME": name, "PATH": os.defpath},
            program=(str(installed / "bin/sandtrail"),),
            user=PLAIN_USER,
        )
        yield user
        user("down")
