"""Events and findings in the Open Cybersecurity Schema Framework."""

import posixpath
from typing import Any, Final

import sandtrail
from sandtrail.events import Event
from sandtrail.rules.model import SEVERITIES, Finding
from sandtrail.text import command_line

SCHEMA_VERSION: Final = "1.8.0"
_BASE, _FILE, _PROCESS, _FINDING, _NETWORK, _HTTP, _DNS = 0, 1001, 1007, 2004, 4001, 4002, 4003
_OTHER: Final = 99
_ACTIVITIES: Final = {
    "process.fork": (_PROCESS, _OTHER), "process.exec": (_PROCESS, 1),
    "process.exit": (_PROCESS, 2), "process.privilege": (_PROCESS, _OTHER),
    "file.open": (_FILE, 2), "file.delete": (_FILE, 4), "file.rename": (_FILE, 5),
    "file.mkdir": (_FILE, 1), "file.link": (_FILE, 1), "file.symlink": (_FILE, 1),
    "file.chmod": (_FILE, 7), "file.chown": (_FILE, 7), "file.truncate": (_FILE, 3),
    "net.connect": (_NETWORK, 1), "net.accept": (_NETWORK, 1), "net.bind": (_NETWORK, 7),
    "net.send": (_NETWORK, 6), "net.close": (_NETWORK, 2), "net.dns": (_DNS, 2),
    "net.http": (_HTTP, _OTHER),
}  # fmt: skip
_METHODS: Final = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH")
_TRIAGE: Final = {"open": 1, "acknowledged": 2, "suppressed": 3}


def of_event(event: Event) -> dict[str, Any]:
    """The whole of Sandtrail's own event is under `unmapped`."""
    class_uid, activity = _ACTIVITIES.get(event.kind, (_BASE, _OTHER))
    if event.access == "write":
        activity = 1 if event.created else 3
    elif class_uid == _NETWORK and event.error:
        activity = 5 if event.verdict == "refused" else 4
    elif event.method in _METHODS:
        activity = _METHODS.index(event.method) + 1
    process = {"pid": event.pid, "uid": event.process, "path": event.exe}
    record = _common(class_uid, activity, event.time_ns, f"{event.sandbox_id}-{event.seq}")
    record |= {"status_id": 2 if event.error else 1, "status_detail": event.error}
    record |= {"message": event.reason, "activity_name": event.kind if activity == _OTHER else None}
    if class_uid in (_FILE, _PROCESS):
        record |= {"actor": {"process": process}, "device": {"type_id": 0, "hostname": event.host}}
    if class_uid == _FILE:
        record["file"] = _file(event.path, event)
        record["file_result"] = _file(event.target, event) if event.kind == "file.rename" else None
    elif class_uid == _PROCESS:
        record["process"] = process | {"cmd_line": event.argv and command_line(event.argv)}
        record["exit_code"] = event.exit_code
    elif class_uid != _BASE:
        record |= _network(event, class_uid)
    return _without_nulls(record) | {"unmapped": event.to_dict()}


def of_finding(finding: Finding) -> dict[str, Any]:
    record = _common(_FINDING, 1, finding.time_ns, finding.id) | {
        "severity_id": SEVERITIES.index(finding.severity) + 1,
        "status_id": _TRIAGE[finding.status],
        "message": finding.message,
        "count": finding.count,
        "finding_info": {
            "uid": finding.id,
            "title": finding.rule,
            "related_events": [{"uid": f"{finding.sandbox_id}-{seq}"} for seq in finding.events],
        },
    }
    return record | {"unmapped": finding.to_dict()}


def _common(class_uid: int, activity: int, time_ns: int, uid: str) -> dict[str, Any]:
    product = {"name": "Sandtrail", "vendor_name": "Sandtrail", "version": sandtrail.__version__}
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
    has_ip = event.protocol != "unix" and event.address and class_uid != _DNS
    place = {"ip": event.address, "port": event.port} if has_ip else {"name": event.address or "?"}
    side = "src_endpoint" if event.kind == "net.accept" else "dst_endpoint"
    fields: dict[str, Any] = {
        side: place | {"hostname": (class_uid != _DNS and event.domain) or None}
    }
    if event.bytes_sent is not None:
        fields["traffic"] = {"bytes_out": event.bytes_sent, "bytes_in": event.bytes_received}
    if class_uid == _DNS:
        fields["query"] = {"hostname": event.domain or "?", "type": event.operation}
        fields["answers"] = [{"rdata": answer} for answer in event.answers]
    elif class_uid == _HTTP:
        method = event.method if event.method in _METHODS else None
        fields["http_request"] = {"http_method": method, "url": {"url_string": event.url}}
        fields["http_response"] = event.status and {"code": event.status}
    return fields


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
