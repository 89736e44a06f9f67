"""What the daemon asks of running sandboxes' recorders."""

import contextlib
import time
from collections.abc import Iterable
from typing import Final

from sandtrail import SandboxRecord, SandtrailError
from sandtrail.home.layout import Home, connect_to
from sandtrail.protocol import control
from sandtrail.protocol.client import Link

_ORDERS: Final[dict[str, control.Request]] = {
    "pause": control.Pause(),
    "resume": control.Resume(),
    "stop": control.Stop(),
}
_USAGE_SECONDS: Final = 0.15  # a busy recorder must not hold up a page


def order(home: Home, sandbox_id: str, verb: str) -> SandboxRecord:
    try:
        if not sandbox_id.isalnum():
            raise FileNotFoundError
        connection = connect_to(home.switch_of(sandbox_id))
    except OSError as error:
        raise SandtrailError("that sandbox is not running any more") from error
    with Link(connection, _ORDERS[verb]) as link:
        return link.reply(SandboxRecord)


def usage_of(home: Home, sandbox_ids: Iterable[str]) -> dict[str, control.Usage]:
    links, found = dict[str, Link](), dict[str, control.Usage]()
    for sandbox_id in sandbox_ids:
        with contextlib.suppress(OSError):
            connection = connect_to(home.switch_of(sandbox_id), _USAGE_SECONDS)
            links[sandbox_id] = Link(connection, control.Measure())
    deadline = time.monotonic() + _USAGE_SECONDS
    for sandbox_id, link in links.items():
        with link, contextlib.suppress(OSError, SandtrailError):
            link.connection.settimeout(max(deadline - time.monotonic(), 0.001))
            found[sandbox_id] = link.reply(control.Usage)
    return found
