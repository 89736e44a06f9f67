"""Asks a home's recorders what waits for a person, and gives them the answer.

It needs neither the daemon nor the database.
"""

import contextlib
import os
import time
from typing import Final

import msgspec

from sandtrail.home.layout import Home, connect_to
from sandtrail.model.api import ApprovalList
from sandtrail.model.approvals import Approval, Waiting
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.client import Link

LIST_SECONDS: Final = 1.0  # for all recorders together
_DECIDE_SECONDS: Final = 10


def waiting_in(home: Home, seconds: float = LIST_SECONDS) -> ApprovalList:
    """All are asked before any is awaited, so one that is stuck hides no other's."""
    found, links = ApprovalList(), dict[str, Link]()
    with contextlib.ExitStack() as opened:
        for sandbox_id in sorted(os.listdir(home.switches)):
            try:
                connection = connect_to(home.switch_of(sandbox_id), seconds)
            except (FileNotFoundError, ConnectionError):
                continue  # its recorder has ended
            except OSError:
                found.silent.append(sandbox_id)
                continue
            links[sandbox_id] = opened.enter_context(Link(connection, control.ListApprovals()))
        deadline = time.monotonic() + seconds
        for sandbox_id, link in links.items():
            link.connection.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                found.approvals += link.reply(Waiting).approvals
            except SandtrailError:
                pass  # it is ending, or is of a version that holds nothing
            except (OSError, msgspec.DecodeError):
                found.silent.append(sandbox_id)
    found.approvals.sort(key=lambda approval: approval.time_ns)
    return found


def decide(home: Home, sandbox_id: str, decision: control.Decide) -> Approval:
    """The recorder journals it. It believes the name, so the caller must have checked that."""
    try:
        if not sandbox_id.isalnum():
            raise FileNotFoundError
        with Link(connect_to(home.switch_of(sandbox_id), _DECIDE_SECONDS), decision) as link:
            return link.reply(Approval)
    except (FileNotFoundError, ConnectionError) as error:
        raise NotFoundError(f"{decision.approval} waits no more: its sandbox has ended") from error
    except (TimeoutError, BlockingIOError) as error:
        raise SandtrailError(
            "the sandbox's recorder has not confirmed that, and may still take it; "
            "see `sandtrail approvals`"
        ) from error


def typed_id(text: str) -> str:
    """An approval's id, as it is pasted from a chat or typed."""
    return text.strip().lower()
