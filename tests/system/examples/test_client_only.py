"""The installation for a machine that is not Linux, simulated on one that is."""

import re
import shutil
import subprocess
import sys
import zipfile

from tests.support import CHECKOUT, with_pips_index

PACKAGES = ("sandtrail", "probes", "sandbox_runner", "collector", "dashboard")
CLIENT = """
import os, select, socket, sys
for name in "O_PATH O_TMPFILE pidfd_open memfd_create eventfd getxattr pipe2 epoll SO_PEERCRED SOCK_CLOEXEC".split():
    for module in (os, select, socket):
        vars(module).pop(name, None)
sys.path.insert(0, wheel := sys.argv.pop(1))
import sandtrail
from opentelemetry.sdk.trace import TracerProvider, export
from sandtrail.cli.main import main

assert sandtrail.__file__.startswith(wheel)
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(sandtrail.SpanExporter()))
with provider.get_tracer("t").start_as_current_span("from afar") as span:
    pass
client = sandtrail.Client()
assert client.spans(f"{span.get_span_context().trace_id:032x}")[0].name == "from afar"
assert client.account(sys.argv[-1]).effects.created == ["/workspace/made"]
with sandtrail.Sandbox(url=os.environ["SANDTRAIL_URL"]) as box:
    assert box.run("touch there").effects.created == ["/workspace/there"]
try:
    main()
finally:
    assert not [name for name in sys.modules if name.startswith("sandtrail_")]
"""


def build_as_on_macos(folder):
    source = folder / "source"
    for name in PACKAGES:
        left_out = shutil.ignore_patterns("bin", "__pycache__")
        shutil.copytree(CHECKOUT / name, source / name, ignore=left_out)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    faked = "import os, platform; platform.system = lambda: 'Darwin'; os.environ['CC'] = 'false'\n"
    (source / "setup.py").write_text(faked + (CHECKOUT / "setup.py").read_text())
    command = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--installer=uv",
        "--outdir",
        folder,
        source,
    ]
    subprocess.run(command, check=True, cwd=folder, env=with_pips_index())
    return next(folder.glob("*.whl"))


def test_it_builds_nothing_and_reads_from_a_linux_machine(alone, tmp_path):
    wheel = build_as_on_macos(tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if "/bin/" in name] == []
        archive.extractall(tmp_path / "installed")
    run, with_token = alone.shell("touch made"), alone.with_env(SANDTRAIL_TOKEN="made-up-token")
    with with_token.start("serve", "--port", "0", text=True) as daemon:
        try:
            url = re.search(r"http://\S+", daemon.stderr.readline())[0]
            afar = with_token.with_env(SANDTRAIL_URL=url).but(
                home=tmp_path / "afar", program=(sys.executable, "-c", CLIENT)
            )
            done = afar(tmp_path / "installed", "show", run.name)
        finally:
            daemon.terminate()
    assert done.returncode == 0, done.stderr
    assert re.search(r"created +made\n", done.stdout)
