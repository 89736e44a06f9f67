"""`sandtrail mcp`."""

import argparse

from sandtrail import AsyncSandbox
from sandtrail.cli import output
from sandtrail.cli.arguments import switch, takes
from sandtrail.cli.sandbox_flags import SANDBOX_FLAGS, options_in
from sandtrail.home.layout import Home
from sandtrail.mcp.servers import investigating_server, sandbox_server
from sandtrail.protocol import control
from sandtrail.sdk.client import Client
from sandtrail.sdk.handle import LocalHandle


@takes(switch("--investigate", "only tools that read records"), *SANDBOX_FLAGS)
def mcp(arguments: argparse.Namespace) -> int:
    if arguments.investigate:
        investigating_server(Client()).run()
        return 0
    handle = LocalHandle(Home.open(), control.Start(options_in(arguments)))
    output.say(f"its tools run in the sandbox {handle.start().name}")
    try:
        sandbox_server(AsyncSandbox.from_handle(handle)).run()
    finally:
        handle.stop()
    return 0
