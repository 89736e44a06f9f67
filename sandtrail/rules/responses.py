"""Which rules can stop an act before it happens, and what a policy has them do."""

from typing import Any, Final

from sandtrail.home.settings_file import suggestion
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import ALL_KINDS, TO_A_MODEL, Event
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.rules import UNLISTED_HOST, Rule, RuleSet
from sandtrail.rules.checks import NEVER, narrowed
from sandtrail.rules.files import default_rules, in_force

_LEAK, _UNREAD, _STATEMENTS = "secret-sent", "database-unread", "destructive-sql"
_OUTCOMES: Final = ("error", "status", "bytes_received", "duration_ns", "answers", "detail")
_UNDONE: Final[dict[str, Any]] = dict.fromkeys(_OUTCOMES) | {"failed": False}
_CHANGES: Final = ("open", "delete", "rename", "mkdir", "link", "symlink", "chmod", "truncate")
# What is known of each act that the guard or the gateway can hold.
_FILE_ACTS: Final = [
    _UNDONE
    | {"kind": f"file.{name}", "access": "write" if name == "open" else None, "reads": False}
    for name in _CHANGES
]
_NETWORK_ACTS: Final = [
    _UNDONE | {"kind": "net.dns"},
    *(
        _UNDONE | {"kind": f"net.{name}", "protocol": "tcp"}
        for name in ("connect", "close", "http")
    ),
    _UNDONE | {"kind": "net.sql"},
]
_WHY_NOT: Final = {
    "process": "a program's start, and its calls for privileges, are seen only afterwards",
    "content": "a file is compared only after it is written; --read-only protects one",
    "tool": "a tool call is judged only when it has ended",
    "file": "the guard holds only changes to files, and not their reading or what has failed; "
    "--hide protects a file from reading",
    "net": "the gateway holds only lookups, TCP connections, requests and statements",
}


def _can_match(rule: Rule, acts: list[dict[str, Any]]) -> bool:
    return any(narrowed(rule.when, known.get, known) is not NEVER for known in acts)


def holds_files(rules: RuleSet, rule: Rule) -> bool:
    """Whether the guard has to ask before each change, for this rule."""
    is_listed = any(rules.lists(response, rule.id, rule.severity) for response in ("block", "ask"))
    return is_listed and _can_match(rule, _FILE_ACTS)


def holds_statements(rules: RuleSet) -> bool:
    """Whether a connection to a database is held or refused if it cannot be read."""
    unread = next(rule for rule in default_rules() if rule.id == _UNREAD)
    return _UNREAD not in rules.disable and bool(before(rules, unread, Event("net.sql", 0)))


def before(rules: RuleSet, rule: Rule, event: Event) -> str | None:
    """What to do about an act that the rule would match: block, ask or nothing."""
    if event.verdict == "refused":
        return "ask" if rule.id == UNLISTED_HOST and UNLISTED_HOST in rules.ask else None
    if rule.id == _UNREAD:  # or a client's TLS would get around the rule for statements
        statements = next((r for r in default_rules() if r.id == _STATEMENTS), rule)
        wanted = {_listed(rules, rule, event), _listed(rules, statements, event)}
        return next((response for response in ("block", "ask") if response in wanted), None)
    # An agent's every later request repeats what it has been shown, so that would end its work.
    is_never_ordinary = {"encoded", "file"} & {*event.leaks} and event.operation != TO_A_MODEL
    return _listed(rules, rule, event) or (
        "block" if rule.id == _LEAK and is_never_ordinary else None
    )


def why_blocked(rules: RuleSet, rule: Rule, event: Event) -> str:
    why = f"the rule {rule.id} forbids it"
    if rule.id == _UNREAD:
        return f"the policy judges statements first, and these cannot be read: {event.reason}"
    if rule.id != _LEAK:
        return why
    types = ", ".join(dict.fromkeys(mark.rpartition(":")[0] for mark in event.secrets[:3]))
    cure = "" if _listed(rules, rule, event) else f'; a policy with ask = ["{_LEAK}"] can permit it'
    return f"{why}, because it holds a secret ({types}){cure}"


def _listed(rules: RuleSet, rule: Rule, event: Event) -> str | None:
    if rule.id in rules.disable:
        return None
    # A kill would come too late for what has left. A changed file can be restored.
    blocking = ("block", "kill") if event.kind.startswith("net.") else ("block",)
    if any(rules.lists(response, rule.id, rule.severity) for response in blocking):
        return "block"
    return "ask" if rules.lists("ask", rule.id, rule.severity) else None


def check_responses(
    rules: RuleSet, source: str, *, works_on_copies: bool = False, has_a_gateway: bool = True
) -> None:
    ids = [rule.id for rule in (*default_rules(), *rules.rules)]
    responding = [*rules.block, *rules.ask, *rules.pause, *rules.kill]
    for names, known in ((rules.disable, ids), (responding, [*SEVERITIES, *ids])):
        for name in set(names) - set(known):
            raise SandtrailError(f"{source}: no rule is called {name!r}; {suggestion(name, known)}")
    by_id = {rule.id: rule for rule in in_force(rules)}
    for response in ("block", "ask"):
        for name in (name for name in getattr(rules, response) if name not in SEVERITIES):
            if why := _obstacle(by_id.get(name), works_on_copies, has_a_gateway):
                raise SandtrailError(f"{source}: {name} cannot be under `{response}`: {why}")


def _obstacle(rule: Rule | None, works_on_copies: bool, has_a_gateway: bool) -> str | None:
    if not rule:
        return "it is disabled; take it out of one of the two lists"
    is_the_gateways = rule.id == UNLISTED_HOST or _can_match(rule, _NETWORK_ACTS)
    if is_the_gateways and has_a_gateway:
        return None
    cure = "To respond afterwards, put it under `pause` or `kill`"
    if _can_match(rule, _FILE_ACTS):
        why = (
            "a microVM changes copies of the files, out of the guard's sight; use another back end"
        )
        return f"{why}. {cure}" if works_on_copies else None
    if is_the_gateways:
        return f"a container has its engine's network, and no gateway that could stop it. {cure}"
    kinds = (kind for kind in (*ALL_KINDS, "tool") if _can_match(rule, [{"kind": kind}]))
    family = next(kinds, "").partition(".")[0]
    return f"{_WHY_NOT.get(family, 'it reports what has happened already')}. {cure}"
