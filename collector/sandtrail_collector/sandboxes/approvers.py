"""Who may let a held act through. Whoever may answer at all may deny it."""

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.approvals import Approval
from sandtrail.model.errors import AccessError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import UNLISTED_HOST, RuleSet
from sandtrail.options.policy import system_policy
from sandtrail.record.journal import Kind, read_entries
from sandtrail_collector.sandboxes.requests import CALLER_LABEL


def check_may_approve(caller: Identity, approval: Approval, home: Home) -> None:
    """An administrator always may, because one could make another token anyway."""
    if caller.role == "administrator":
        return
    if caller.role == "user":
        if _is_the_systems_to_decide(approval, home):
            raise AccessError(
                "refused: the system's policy holds this act, so an operator or root must "
                f"approve it; you can `sandtrail deny {approval.id}`"
            )
    elif _creator_of(approval.sandbox_id, home).lower() == caller.name.lower():
        raise AccessError(
            f"refused: {caller.name} created {approval.sandbox}, so it may deny that sandbox's "
            "acts but not approve them; ask another operator"
        )


def _is_the_systems_to_decide(approval: Approval, home: Home) -> bool:
    if not (policy := system_policy(home)):
        return False
    # The last two matter if the policy has changed since the sandbox started.
    held = RuleSet(ask=[*policy.rules.ask, *policy.rules.block, UNLISTED_HOST])
    return held.lists("ask", approval.rule, approval.severity)


def _creator_of(sandbox_id: str, home: Home) -> str:
    """By its journal, which the database may be behind. A pooled one gets its caller late."""
    *_, latest = read_entries(home.journal_of(sandbox_id), only=[Kind.SANDBOX])
    return msgspec.json.decode(latest.lines, type=SandboxRecord).labels.get(CALLER_LABEL, "")
