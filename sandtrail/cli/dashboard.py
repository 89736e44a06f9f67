"""`sandtrail dashboard`: finds a port and a way to log in, and starts the app."""

import argparse
import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator

from sandtrail.cli import output
from sandtrail.cli.arguments import ADDRESS, argument, takes
from sandtrail.home.config import Config, load_config
from sandtrail.home.layout import Home
from sandtrail.home.links import DEFAULT_PORT
from sandtrail.home.listening import Address
from sandtrail.home.spawning import as_owner, child_environment, python_module
from sandtrail.model.errors import SandtrailError, TokenError
from sandtrail.sdk.client import Client

_OWN_TOKEN = "dashboard-"  # and its port
_WATCH_SECONDS = 0.2


@takes(argument("--port", "default: %(default)s", type=int, default=DEFAULT_PORT), *ADDRESS)
def dashboard(arguments: argparse.Namespace) -> int:
    home, address = Home.open(), Address.asked_in(arguments)
    config, environment = load_config(home.config), child_environment(home)
    environment.pop("SANDTRAIL_TOKEN", None)  # it acts only with its users' tokens
    environment["SANDTRAIL_SYSTEM"] = str(home.system or "")
    with address.listen() as listener, _a_way_in(home, config, listener.getsockname()[1]) as how:
        url = address.url(listener)
        with home.owner.acting():
            home.dashboard_address.write_text(f"{url}\n")
        command = python_module("sandtrail_dashboard", str(listener.fileno()), *address.words())
        # Its stdin ends when this process does, and the app with it.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", env=environment,
            pass_fds=[listener.fileno()], start_new_session=True, **as_owner(home),
        ) as app:  # fmt: skip
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: app.terminate())
            if app.stdout and app.stdout.readline():
                output.say(f"the dashboard is at {url} (Ctrl-C stops it)")
                output.say(how)
            while app.poll() is None:  # an endless wait would hold a signal that came just before
                time.sleep(_WATCH_SECONDS)
            if app.returncode not in (0, -signal.SIGTERM):
                raise SandtrailError("the dashboard failed; its own words are above")
    return 0


@contextlib.contextmanager
def _a_way_in(home: Home, config: Config, port: int) -> Iterator[str]:
    """Says how to log in. Where nobody could, it makes a token that ends with the dashboard."""
    if config.url:
        yield f"log in with a token of the daemon at {config.url}"
        return
    client, name = Client(), f"{_OWN_TOKEN}{port}"
    known = client.tokens()
    if any(record.name == name for record in known):  # left by one that was killed
        client.revoke_token(name)
    if config.token and _is_accepted(config.token):
        yield "log in with SANDTRAIL_TOKEN, or another token"
    elif not config.token and any(
        record.role not in ("ingest", "proxy") and not record.name.startswith(_OWN_TOKEN)
        for record in known
    ):
        yield "log in with your token; `sandtrail token create NAME` makes one"
    else:
        secret = client.create_token(name, "operator", config.token).secret
        try:
            yield f"log in with {'SANDTRAIL_TOKEN' if config.token else f'this token: {secret}'}"
        finally:
            with contextlib.suppress(SandtrailError):
                if home.tokens.exists():  # or the home was deleted, and must not come back
                    client.revoke_token(name)


def _is_accepted(token: str) -> bool:
    try:
        return bool(Client(token=token).identity())
    except TokenError:
        return False
