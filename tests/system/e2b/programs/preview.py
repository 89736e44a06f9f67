"""Serves a page from the sandbox, and fetches it at the sandbox's own host name."""

import httpx
from e2b_code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.sandbox_id)
    sandbox.files.write("index.html", "<h1>hi</h1>")
    server = sandbox.commands.run("python3 -u -m http.server 3000", background=True)
    next(iter(server))
    assert httpx.get(f"https://{sandbox.get_host(3000)}").text == "<h1>hi</h1>"
    assert httpx.get(sandbox.download_url("index.html")).text == "<h1>hi</h1>"
    assert sandbox.run_code("echo 42", language="bash").logs.stdout == ["42\n"]
