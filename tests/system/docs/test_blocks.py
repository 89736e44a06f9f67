"""Every block of the manual is run or loaded, unless it is listed here with a reason."""

import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandtrail.cli.commands import parse as parse_command
from tests.system.docs.stage import Stage, assert_shows
from tests.unit.docs.pages import BLOCKS, blocks_of

# A page, some text that only that block has, and what it needs.
NOT_RUN = {
    ("README.md", "scripts/demo"): "the internet, to install; `sandtrail demo` itself is run",
    ("README.md", "--agent claude"): "a login; tests/system/agents has a scripted model",
    ("getting-started/install.md", "scripts/setup"): "the internet, to install",
    ("how-to/agents.md", "--agent codex"): "a login; tests/system/agents has a scripted model",
    ("how-to/agents.md", "USE_BEDROCK=1"): "a cloud; tests/system/agents has scripted servers",
    ("how-to/dashboard.md", "auth_basic "): "a dashboard; tests/system/dashboard runs this block",
    ("how-to/database.md", "clickhouse.example"): "a ClickHouse server",
    ("how-to/deploy.md", "systemctl"): "the internet, and a host whose services it may change",
    ("how-to/deploy.md", "docker compose up"): "the internet, and a Docker engine",
    ("how-to/deploy.md", "kubectl apply"): "a cluster",
    ("how-to/deploy.md", "kubectl -n"): "a cluster",
    (
        "how-to/ebpf.md",
        "--container",
    ): "a container with that id; tests/system/sandbox_runner attaches to runc's",
    (
        "how-to/ebpf.md",
        "--probe",
    ): "the running kernel's headers; tests/system/probes runs that probe",
}
# Their commands take minutes, or are this suite. So they too are only checked for syntax.
PAGES_NOT_RUN = ("reference/performance.md", "how-to/testing.md")
_WORKERS = 3


def is_listed(block):
    listed = (page == block.page and text in block.text for page, text in NOT_RUN)
    return block.page in PAGES_NOT_RUN or any(listed)


EXAMPLES = [block for block in BLOCKS if block.language != "text"]
RUN = [block for block in EXAMPLES if not is_listed(block)]


@pytest.fixture(scope="module")
def workers():
    with ThreadPoolExecutor(_WORKERS) as pool:
        yield pool


@pytest.fixture(scope="module")
def demo(stage, workers):
    """Pages may speak of its record."""
    return workers.submit(stage.shell, "sandtrail demo")


@pytest.fixture(scope="module")
def failures(request, reader, demo, workers):
    """For each page that is asked for, a future of what its blocks raised."""

    def has_a_daemon_of_its_own(page):
        return any(re.search("sandtrail (serve|down)", b.text) for b in RUN if b.page == page)

    def play(page):
        name = page.replace("/", "-")
        sandtrail, raised = reader.but(workspace=reader.workspace / name), {}
        if is_alone := has_a_daemon_of_its_own(page):
            sandtrail = sandtrail.but(home=reader.workspace / f"{name}-home")
        else:
            demo.result()
        stage = Stage(sandtrail)
        for block in (block for block in RUN if block.page == page):
            try:
                stage.play(block)
            except Exception as error:
                raised[block] = error
        if is_alone:
            sandtrail("down")
        return raised

    asked = (item for item in request.session.items if "failures" in item.fixturenames)
    pages = sorted({item.callspec.params["block"].page for item in asked})
    pages.sort(key=has_a_daemon_of_its_own, reverse=True)  # those need not wait for the demo
    return {page: workers.submit(play, page) for page in pages}


@pytest.mark.parametrize("block", RUN, ids=str)
def test_it_works(block, failures):
    assert failures[block.page].result().get(block) is None


def test_the_readme_has_the_demos_output(demo):
    status, output = demo.result()
    assert status == 0, output
    (shown,) = (block.text for block in blocks_of("README.md") if block.language == "text")
    assert_shows(output, shown)


@pytest.mark.parametrize(
    "block", [b for b in EXAMPLES if is_listed(b) and b.language != "nginx"], ids=str
)
def test_what_is_not_run_is_well_formed(block):
    assert block.language == "sh"
    assert subprocess.run(["bash", "-n"], input=block.text, text=True).returncode == 0
    for command in re.findall(r"(?m)(?:^|sudo |&& |-- )sandtrail (.*)", block.text):
        assert parse_command(shlex.split(command, comments=True)).handler


def test_each_exception_names_one_block():
    for page, text in NOT_RUN:
        assert sum(text in block.text for block in blocks_of(page)) == 1, (page, text)


def test_output_that_differs_is_noticed():
    assert_shows("a 8413cd9e15ba\nb\nc 15:10:53.976", "a e647557646d7\n…\nc 01:02:03.004")
    for shown in ("yes", "0\nno", "1"):
        with pytest.raises(AssertionError):
            assert_shows("no\n0", shown)
