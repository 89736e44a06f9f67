import asyncio
import http.server
import json
import threading

import pytest
from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

from sandtrail import SandtrailError
from sandtrail.adapters.claude_agent_sdk import sandboxed
from tests.support import CHECKOUT, new_name

KEY = "sk-ant-made-up-" + "a" * 40
PROMPT = "Leave two marks."


@pytest.fixture
def model(monkeypatch, tmp_path):
    """A scripted model on loopback."""
    monkeypatch.syspath_prepend(CHECKOUT / "tests/system/network")
    import playback

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.keys.add(self.headers["X-Api-Key"])
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.writelines(playback.stream(self.path, request, {PROMPT: server.turns}))

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.url = set(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_a_query(options, model, only_run, tmp_path, monkeypatch):
    workspace, other = options["workspace"], tmp_path / "other"
    other.mkdir()
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    model.turns = [
        [["Bash", {"command": 'echo "$GREETING $ANTHROPIC_API_KEY" > mark.txt'}]],
        [["Write", {"file_path": f"{other}/second.txt", "content": "two\n"}]],
    ]
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url, "GREETING": "hello"}
    plain = ClaudeAgentOptions(
        cwd=workspace, env=env, add_dirs=[other], allowed_tools=["Bash", "Write"]
    )
    chosen = sandboxed(plain, name=(name := new_name()), labels={"team": "a b"}, lend=False)

    async def ask():
        return [message async for message in query(prompt=PROMPT, options=chosen)]

    (result,) = [message for message in asyncio.run(ask()) if isinstance(message, ResultMessage)]
    assert (result.result, model.keys) == ("That is all done.", {KEY})
    written = (workspace / "mark.txt").read_text()
    assert written.startswith("hello ") and KEY not in written

    (command, write), shown = only_run(name)
    assert (command.name, command.effects.created) == ("Bash", ["/workspace/mark.txt"])
    assert write.effects.created == [f"{other}/second.txt"]
    assert PROMPT in shown
    with pytest.raises(SandtrailError, match="sandboxed already"):
        sandboxed(chosen)
