"""Events, findings and operators' actions in the Open Cybersecurity Schema Framework."""

import hashlib
import ipaddress
import posixpath
from typing import Any, Final, Protocol

import msgspec

from sandtrail.model import VERSION
from sandtrail.model.events import Event, rfc3339
from sandtrail.model.findings import ORIGINS, SEVERITIES, Finding
from sandtrail.model.records import ActionRecord
from sandtrail.model.text import command_line
from sandtrail.summary import noise

SCHEMA_VERSION: Final = "1.8.0"
_BASE, _FILE, _PROCESS, _FINDING, _NETWORK, _HTTP, _DNS = 0, 1001, 1007, 2004, 4001, 4002, 4003
_API, _DATASTORE = 6003, 6005
_OTHER: Final = 99
_UNKNOWN, _SUCCESS, _FAILURE = 0, 1, 2
_MEDIUM: Final = 3
_MAX_IP_CHARS: Final = 40
_ACTIVITIES: Final = {
    "process.fork": (_PROCESS, _OTHER), "process.exec": (_PROCESS, 1),
    "process.exit": (_PROCESS, 2), "process.privilege": (_PROCESS, _OTHER),
    "file.open": (_FILE, 2), "file.delete": (_FILE, 4), "file.rename": (_FILE, 5),
    "file.mkdir": (_FILE, 1), "file.link": (_FILE, 1), "file.symlink": (_FILE, 1),
    "file.chmod": (_FILE, 7), "file.chown": (_FILE, 7), "file.truncate": (_FILE, 3),
    "net.connect": (_NETWORK, 1), "net.accept": (_NETWORK, 1), "net.bind": (_NETWORK, 7),
    "net.send": (_NETWORK, 6), "net.close": (_NETWORK, 2), "net.dns": (_DNS, 2),
    "net.http": (_HTTP, _OTHER), "net.sql": (_DATASTORE, _OTHER), "content.change": (_FILE, 3),
}  # fmt: skip
_QUERY: Final = 4
# By a statement's first word. Any other is a query.
_DATASTORE_ACTIVITIES: Final = {
    **dict.fromkeys(("SELECT", "GET", "MGET", "HGET", "HGETALL"), 1),
    **dict.fromkeys(("UPDATE", "ALTER", "MERGE", "RENAME"), 2),
    **dict.fromkeys(("INSERT", "REPLACE", "MSET", "HSET", "LPUSH", "RPUSH"), 5),
    "CREATE": 6,
    **dict.fromkeys(("DELETE", "DROP", "TRUNCATE", "DEL", "UNLINK", "FLUSHDB", "FLUSHALL"), 7),
    "unread": _OTHER,
}
_RELATIONAL, _NOSQL = 1, 6
# A verdict's `action_id` and `disposition_id`.
_VERDICTS: Final = {"blocked": (2, 2), "refused": (2, 2), "approved": (1, 8)}
_METHODS: Final = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH")
_TRIAGE: Final = {"open": 1, "acknowledged": 2, "suppressed": 3}
_API_ACTIVITIES: Final = {
    "create": 1, "run": 1, "snapshot": 1, "export": 2, "read": 2, "triage": 3, "pause": 3,
    "resume": 3, "approve": 3, "deny": 3, "revoke": 4, "remove": 4,
}  # fmt: skip


class Origin(Protocol):
    """Where something happened, and for whom: a sandbox's record, or a finding."""

    @property
    def host(self) -> str | None: ...
    @property
    def user(self) -> str | None: ...
    @property
    def repository(self) -> str | None: ...
    @property
    def agent(self) -> str | None: ...


def of_event(event: Event, origin: Origin | None = None) -> dict[str, Any]:
    """The whole of Sandtrail's own event is under `unmapped`."""
    class_uid, activity = _ACTIVITIES.get(event.kind, (_BASE, _OTHER))
    if class_uid == _DATASTORE:
        activity = _DATASTORE_ACTIVITIES.get((event.operation or "").partition(" ")[0], _QUERY)
    elif event.access == "write":
        activity = 1 if event.created else 3
    elif class_uid == _NETWORK and event.error:
        activity = 5 if event.verdict in ("refused", "blocked") else 4
    elif event.method in _METHODS:
        activity = _METHODS.index(event.method) + 1
    is_anonymous = event.pid is None and event.process is None
    process = {"pid": event.pid, "uid": "?" if is_anonymous else event.process, "path": event.exe}
    record = _common(class_uid, activity, event.time_ns, f"{event.sandbox_id}-{event.seq}")
    record["metadata"]["correlation_uid"] = event.trace_id
    record |= {"status_id": _status(event), "status_detail": event.error}
    record["message"] = event.reason or event.detail
    record["activity_name"] = event.kind if activity == _OTHER else None
    if event.kind in ("process.exec", "process.fork"):  # OCSF's actor starts the process
        is_orphan = event.ppid is None and event.parent is None
        record["actor"] = {
            "process": {"pid": event.ppid, "uid": "?" if is_orphan else event.parent}
        }
    elif class_uid in (_FILE, _PROCESS, _DATASTORE) or not is_anonymous:
        record["actor"] = {"process": process}
    _add_origin(record, origin, event.host or "?")
    if event.verdict in _VERDICTS:
        record["action_id"], record["disposition_id"] = _VERDICTS[event.verdict]
        record["metadata"].setdefault("profiles", []).append("security_control")
    if event.kind == "gap":
        record["severity_id"] = _MEDIUM
    if class_uid == _FILE:
        record["file"] = _file(event.path, event)
        record["file_result"] = _file(event.target, event) if event.kind == "file.rename" else None
    elif class_uid == _PROCESS:
        record["process"] = process | {"cmd_line": command_line(event.argv) if event.argv else None}
        record["exit_code"] = event.exit_code
    elif class_uid == _DATASTORE:
        record |= _network(event, class_uid) | _datastore(event)
    elif class_uid != _BASE:
        record |= _network(event, class_uid)
    return _without_nulls(record) | {"unmapped": event.to_dict()}


def of_finding(
    finding: Finding, *, uid: str | None = None, is_update: bool = False, triaged_ns: int = 0
) -> dict[str, Any]:
    """`uid` names this state of the finding, for a reader that is sent more than one."""
    time_ns = max(finding.time_ns, triaged_ns)
    record = _common(_FINDING, 2 if is_update else 1, time_ns, uid or finding.id)
    record["metadata"]["correlation_uid"] = finding.trace_id
    record |= {
        "severity_id": SEVERITIES.index(finding.severity) + 1,
        "status_id": _TRIAGE[finding.status],
        "message": finding.message,
        "count": finding.count,
        "comment": finding.status_reason,
        "finding_info": {
            "uid": finding.id,
            "title": finding.rule,
            "created_time": finding.time_ns // 10**6,
            "related_events": [{"uid": f"{finding.sandbox_id}-{seq}"} for seq in finding.events],
        },
    }
    _add_origin(record, finding)
    return _without_nulls(record) | {"unmapped": finding.to_dict()}


def of_action(action: ActionRecord, origin: Origin | None = None) -> dict[str, Any]:
    """`origin` is that of its subject. The actor is whoever took the action."""
    activity = _API_ACTIVITIES.get(action.action.partition(" ")[0], _OTHER)
    record = _common(_API, activity, action.time_ns, action_uid(action)) | {
        "activity_name": action.action if activity == _OTHER else None,
        "actor": {"user": {"name": action.user, "groups": [{"name": action.role}]}},
        "api": {"operation": action.action},
        "src_endpoint": {"name": "?"},  # required, but the caller's address is not recorded
        "resources": [{"uid": action.subject}] if action.subject else None,
        "message": " ".join(filter(None, (action.action, action.subject, action.detail))),
    }
    _add_origin(record, origin)
    own = {"time": rfc3339(action.time_ns), **msgspec.structs.asdict(action)}
    return _without_nulls(record) | {"unmapped": own}


def action_uid(action: ActionRecord) -> str:
    facts = [action.time_ns, action.user, action.role, action.action, action.subject, action.detail]
    return f"action-{hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:32]}"


def of_refusal(uid: str, time_ms: int, reason: str) -> dict[str, Any]:
    """A gap that stands in for the record `uid`. It has none of that one's content."""
    return _common(_BASE, _OTHER, time_ms * 10**6, f"{uid}-refused") | {
        "activity_name": "gap",
        "severity_id": _MEDIUM,
        "message": reason,
        "unmapped": {"kind": "gap", "reason": reason, "lost": 1, "refused": uid},
    }


def _add_origin(record: dict[str, Any], origin: Origin | None, host: str | None = None) -> None:
    """OCSF has no field for a repository, so all four are tags, and three have a field too."""
    metadata = record["metadata"]
    if host := (origin and origin.host) or host:
        record["device"] = {"type_id": _UNKNOWN, "hostname": host}
    if record["class_uid"] not in (_FILE, _PROCESS):  # the others have a device by this profile
        metadata["profiles"] = ["host"]
    if not origin:
        return
    known = {name: getattr(origin, name) for name in ORIGINS}
    metadata["tags"] = [{"name": k, "value": v} for k, v in known.items() if v] or None
    if record["class_uid"] != _API and (origin.user or origin.agent):
        user = {"name": origin.user} if origin.user else None
        record["actor"] = record.get("actor", {}) | {"user": user, "app_name": origin.agent}


def _datastore(event: Event) -> dict[str, Any]:
    kind = {"redis": _NOSQL, "unknown": _UNKNOWN}.get(event.dialect or "unknown", _RELATIONAL)
    query = {"name": event.operation or "?", "query_string": event.statement}
    return {
        "src_endpoint": {"name": event.sandbox or "?"},
        "database": {"name": event.database or "?", "type_id": kind, "desc": event.dialect},
        "table": {"name": event.target} if event.target else None,
        "query_info": query if event.statement else None,
    }


def _status(event: Event) -> int:
    if event.error:
        return _FAILURE
    is_undecided = noise.UNCONFIRMED.holds(event) or event.operation == "unread"
    return _UNKNOWN if is_undecided or event.kind in ("gap", "sandbox.limit") else _SUCCESS


def _common(class_uid: int, activity: int, time_ns: int, uid: str) -> dict[str, Any]:
    product = {"name": "Sandtrail", "vendor_name": "Sandtrail", "version": VERSION}
    return {
        "category_uid": class_uid // 1000,
        "class_uid": class_uid,
        "activity_id": activity,
        "type_uid": class_uid * 100 + activity,
        "time": time_ns // 10**6,
        "severity_id": 1,
        "metadata": {"version": SCHEMA_VERSION, "product": product, "uid": uid},
    }


def _file(path: str | None, event: Event) -> dict[str, Any]:
    is_folder = event.directory or event.kind == "file.mkdir"
    kind = 2 if is_folder else 7 if event.kind == "file.symlink" else 0
    return {"name": posixpath.basename(path or "") or path or "?", "path": path, "type_id": kind}


def _network(event: Event, class_uid: int) -> dict[str, Any]:
    has_ip = event.protocol != "unix" and _is_ip(event.address or "")
    place = {"ip" if has_ip else "name": event.address or "?", "port": event.port}
    side = "src_endpoint" if event.kind == "net.accept" else "dst_endpoint"
    hostname = None if class_uid == _DNS else event.domain or None
    fields: dict[str, Any] = {side: place | {"hostname": hostname}}
    if event.bytes_sent is not None and class_uid != _DATASTORE:
        fields["traffic"] = {"bytes_out": event.bytes_sent, "bytes_in": event.bytes_received}
    if class_uid == _DNS:
        fields["query"] = {"hostname": event.domain or "?", "type": event.operation}
        fields["answers"] = [{"rdata": answer} for answer in event.answers]
    elif class_uid == _HTTP:
        method = event.method if event.method in _METHODS else None
        url = {"url_string": event.url} if event.url else None
        fields["http_request"] = {"http_method": method, "url": url}
        fields["http_response"] = {"code": event.status} if event.status else None
    return fields


def _is_ip(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return len(address) <= _MAX_IP_CHARS


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
