"""`sandtrail mcp`."""

import argparse

from sandtrail import AsyncSandbox
from sandtrail.cli import output
from sandtrail.cli.running import options_in
from sandtrail.home.layout import Home
from sandtrail.mcp.servers import investigating_server, sandbox_server
from sandtrail.protocol import control
from sandtrail.sdk.console import Console


def mcp(arguments: argparse.Namespace) -> int:
    if arguments.investigate:
        investigating_server(Console()).run()
        return 0
    sandbox = AsyncSandbox._of(Home.open(), control.Start(options_in(arguments)))
    output.say(f"its tools run in the sandbox {sandbox.name}")
    try:
        sandbox_server(sandbox).run()
    finally:
        sandbox._stop()
    return 0
