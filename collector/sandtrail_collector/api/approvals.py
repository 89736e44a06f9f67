"""Routes that list and answer the acts that wait for a person."""

import os
from typing import Final

from sandtrail.model.api import ApprovalList, Decision, Identity
from sandtrail.model.approvals import APPROVED, ASKED, NOBODY, Approval
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.records import ActionRecord
from sandtrail.protocol import approvals, control
from sandtrail_collector.api.access import OPERATORS, READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.hub.messages import Order
from sandtrail_collector.sandboxes.approvers import check_may_approve

_LIST_SECONDS: Final = 0.5  # a dashboard asks each second, also while a recorder is stuck
_LAST_WORD: Final = """SELECT * FROM actions WHERE action IN ('ask', 'approve', 'deny')
    AND extract(detail, '^[0-9a-z]+') = {id:String} ORDER BY time_ns DESC LIMIT 1"""


def add_approval_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/api/v1/approvals", USERS + READERS)
    def list_approvals(caller: Caller, ref: str | None = None) -> ApprovalList:
        """A sandbox's include its children's. At a hub, those of all hosts are listed."""
        found = _visible(daemon, caller, _LIST_SECONDS)
        if ref is None:
            return found
        scope = daemon.services.resolve(ref)[1]
        ids = {sandbox.id for sandbox in scope.sandboxes}
        held = [approval for approval in found.approvals if approval.sandbox_id in ids]
        if scope.trace_id:  # its sandboxes may serve other traces too
            held = [approval for approval in held if approval.trace_id in (scope.trace_id, None)]
        return ApprovalList(held, [sandbox_id for sandbox_id in found.silent if sandbox_id in ids])

    @routes.post("/api/v1/approvals/approve", USERS + OPERATORS)
    def approve(caller: Caller, asked: Decision) -> Approval:
        """The token that created the sandbox is refused, unless it is an administrator's."""
        return _decide(daemon, caller, asked, is_approved=True)

    @routes.post("/api/v1/approvals/deny", USERS + OPERATORS)
    def deny(caller: Caller, asked: Decision) -> Approval:
        return _decide(daemon, caller, asked, is_approved=False)


def _visible(daemon: Daemon, caller: Identity, seconds: float) -> ApprovalList:
    found = approvals.waiting_in(daemon.services.home, seconds)
    if caller.role != "user":
        return daemon.hub.approvals.added_to(found)
    own = [approval for approval in found.approvals if approval.user == caller.name]
    if not found.silent:
        return ApprovalList(own)
    # The database shows a user only their own rows.
    sql = "SELECT id FROM sandboxes WHERE id IN {ids:Array(String)}"
    rows = daemon.services.synced().store.select(dict[str, str], sql, {"ids": found.silent})
    return ApprovalList(own, [row["id"] for row in rows])


def _decide(daemon: Daemon, caller: Identity, asked: Decision, *, is_approved: bool) -> Approval:
    """Nothing is audited here, because the recorder journals the decision."""
    wanted, found = approvals.typed_id(asked.id), _visible(daemon, caller, approvals.LIST_SECONDS)
    if not (approval := next((a for a in found.approvals if a.id == wanted), None)):
        raise _why_it_does_not_wait(daemon, wanted, found.silent)
    if is_approved:
        check_may_approve(caller, approval, daemon.services.home)
    decision = control.Decide(
        approval=approval.id, is_approved=is_approved, is_lasting=asked.always,
        user=caller.name, role=caller.role,
    )  # fmt: skip
    if not (host := daemon.hub.host_of(approval.sandbox_id)):
        return approvals.decide(daemon.services.home, approval.sandbox_id, decision)
    order = Order(os.urandom(8).hex(), approval.sandbox_id, "decide", decision)
    if not (outcome := daemon.hub.pass_on(host, order)).approval:
        raise SandtrailError(f"{host} says: {outcome.failure}")
    return approval


def _why_it_does_not_wait(daemon: Daemon, wanted: str, silent: list[str]) -> SandtrailError:
    store = daemon.services.synced().store
    last = next(iter(store.select(ActionRecord, _LAST_WORD, {"id": wanted})), None)
    if last and last.action == ASKED and last.subject in silent:
        return SandtrailError(
            f"{wanted} was not answered, because its sandbox does not respond; try again"
        )
    if not last:
        return NotFoundError(f"no approval has the id {wanted!r}; `sandtrail approvals` lists them")
    if last.action == ASKED:
        return NotFoundError(f"{wanted} waits no more; see `sandtrail show {last.subject}`")
    when = f"at {plain_time(last.time_ns)} UTC"
    if last.user == NOBODY and last.action != APPROVED:
        why = last.detail.partition(": ")[2].partition(": ")[0]
        return NotFoundError(f"{wanted} has expired, and was denied {when}: {why}")
    done = "approved" if last.action == APPROVED else "denied"
    return NotFoundError(f"{wanted} was already {done} by {last.user} {when}")
