"""Presets, with made-up agents."""

import http.server
import json
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.errors import SandtrailError
from sandtrail.options.agents.installation import find_installation
from sandtrail.options.agents.preset import Installation, Preset
from sandtrail.spans.transcripts import spans_of_transcript
from tests.support import W, assert_one_clear_line

NODE_SCRIPT = "#!/usr/bin/env node\n"
PACKAGE = "lib/node_modules/@made/up"


def make(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("->"):
            path.symlink_to(content[2:])
        else:
            path.write_text(content)
            path.chmod(0o755)


def nvm(version):
    top = f".nvm/versions/node/{version}"
    return {
        f"{top}/bin/node": "ELF",
        f"{top}/bin/tool": f"->../{PACKAGE}/cli.js",
        f"{top}/{PACKAGE}/cli.js": NODE_SCRIPT,
    }


@pytest.mark.parametrize(
    ("files", "program", "shared"),
    [
        (
            nvm("v9.1.0") | nvm("v22.3.0") | {"path/shims/tool": "#!/bin/sh"},
            f".nvm/versions/node/v22.3.0/{PACKAGE}/cli.js",
            [
                f".nvm/versions/node/v22.3.0/{part}"
                for part in ("bin/node", "lib", "lib/node_modules")
            ],
        ),
        (
            {".local/bin/tool": "->../share/tool/1.2", ".local/share/tool/1.2": "ELF"},
            ".local/share/tool/1.2",
            [".local/share/tool/1.2"],
        ),
        (
            {
                ".local/bin/tool": "->../../.t/1/bin/tool",
                ".t/1/bin/tool": "ELF",
                ".t/1/marker": "",
                ".t/auth.json": "",
            },
            ".t/1/bin/tool",
            [".t/1"],
        ),
        (
            {
                ".local/share/pnpm/tool": '#!/bin/sh\nif x; then\n  exec "$basedir/node" "$basedir/g/node_modules/.pnpm/t/node_modules/t/t" "$@"\nfi',
                ".local/share/pnpm/g/node_modules/.pnpm/t/node_modules/t/t": "ELF",
            },
            ".local/share/pnpm/g/node_modules/.pnpm/t/node_modules/t/t",
            [".local/share/pnpm/g/node_modules"],
        ),
    ],
    ids=["nvm", "one file", "a marked folder", "pnpm"],
)
def test_an_installation_is_found_and_no_more_is_shared(
    tmp_path, monkeypatch, files, program, shared
):
    make(tmp_path, files)
    monkeypatch.setenv("PATH", str(tmp_path / "path/shims"))
    found = find_installation(
        Preset(program="tool", installation=Installation(root_marker="marker")), tmp_path
    )
    assert found.links["tool"] == str(tmp_path / program)
    assert sorted(found.mounts) == [str(tmp_path / name) for name in shared]


def test_a_missing_runtime_is_named(tmp_path, monkeypatch):
    make(tmp_path, {".local/bin/tool": NODE_SCRIPT})
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SandtrailError, match="needs node"):
        find_installation(Preset(program="tool"), tmp_path)


def test_what_is_wrong_is_explained(sandtrail, tmp_path):
    bare = sandtrail.with_env(PATH=str(tmp_path), HOME=str(tmp_path))
    assert_one_clear_line(bare("run", "--agent=claude"), 125, "not installed", "npm install")
    assert_one_clear_line(bare("run", "--agent=cluade"), 125, "did you mean claude")
    for text, words in {
        "program = 'x'\nprogramme = 1": "line 2",
        "program = 'x'\n[habits]\nfiles = ['(']": "regular expression",
        "program = 'x'\n[files]\n'/workspace/x' = ''": "below /etc",
        "version = 2\nprogram = 'x'": "upgrade",
    }.items():
        (tmp_path / "own.toml").write_text(text)
        assert_one_clear_line(bare("run", f"--agent={tmp_path}/own.toml"), 125, words)


AGENT = """#!/usr/bin/python3 -S
import os, subprocess, sys, urllib.request
if sys.argv[1:] == ["peek"]:
    sys.exit(open(os.path.expanduser("~/.mine/credentials")).close())
os.makedirs(os.path.expanduser("~/.mine"), exist_ok=True)
open(os.path.expanduser("~/.mine/credentials"), "a+").write(f"token = {os.urandom(12).hex()}\\n")
urllib.request.urlopen(urllib.request.Request(os.environ["MINE_URL"], headers={"Key": os.environ["MINE_KEY"]}))
open("unasked", "w").close()
if sys.argv[1:] == ["delegate"]:
    subprocess.run(["sh", "-c", "mine peek"])
"""
PRESET = """\ufeffProgram = "mine"\r
[provider]\r
inspect = ["api.mine.test"]\r
base_url = "MINE_URL"\r
keys = { MINE_KEY = ["OTHER_NAME"] }\r
[habits]\r
files = ['^/home/agent/\\.mine']\r
"""


def test_a_preset_of_ones_own_with_a_provider_on_loopback(alone, tmp_path):
    keys = []

    class Provider(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            keys.append(self.headers["Key"])
            self.send_response(204)
            self.end_headers()

    make(tmp_path, {"bin/mine": AGENT, "home/agents/Mine.toml": PRESET})
    with http.server.HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "MINE_URL": f"http://localhost:{server.server_port}/",
            "OTHER_NAME": "made-up-key",
            "no_proxy": "*",
        }
        sandtrail = alone.with_env(PATH=f"{tmp_path}/bin:{os.defpath}", **variables)
        runs = [
            sandtrail.run(*words, options=["--agent=mine"])
            for words in ([], ["mine"], ["delegate"])
        ]
        server.shutdown()
    assert keys == ["made-up-key"] * 3 and "api.mine.test" not in runs[0].stderr
    effects = runs[0].account()["effects"]
    assert (effects["created"], effects["connections"]) == ([f"{W}/unasked"], [])
    assert runs[1].findings() == [] and runs[1].touched("~/.mine/credentials") == "yes"
    # Started by a command, the same program is not the agent.
    assert [finding["rule"] for finding in runs[2].findings()] == ["credential-read"]


WORDS = [
    "sessionId",
    "timestamp",
    "type",
    "message",
    "content",
    "payload",
    "item",
    "usage",
    "text",
    "id",
    "call_id",
    "role",
    "started_at_ms",
]
VALUES = [
    "user",
    "assistant",
    "tool_use",
    "tool_result",
    "function_call",
    "function_call_output",
    "item_completed",
    "FileChange",
    "message",
    "\ud800",
]
PARTS = st.recursive(
    st.none() | st.integers() | st.sampled_from(VALUES),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=5)
    ),
)


@given(st.lists(st.dictionaries(st.sampled_from(WORDS), PARTS), max_size=4))
def test_any_transcript_gives_valid_spans(lines):
    known = {"sessionId": "s", "timestamp": "2026-01-01T00:00:00Z"}
    for span in spans_of_transcript([known | line for line in lines]):
        assert 0 < span["startTimeUnixNano"] <= span["endTimeUnixNano"]
        json.dumps(span, ensure_ascii=False).encode()
