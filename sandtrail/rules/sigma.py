"""Sigma rules for Linux, parsed by pySigma and turned into Sandtrail's checks."""

import contextlib
import difflib
import re
import uuid
from pathlib import Path
from typing import Any, Final

import yaml
from sigma import conditions, types
from sigma.exceptions import SigmaError
from sigma.rule import SigmaRule

from sandtrail.home.settings_file import read_text
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.rules import Check, Rule, RuleSet

_MAX_METADATA_CHARS: Final = 500
_SUCCEEDED: Final = Check("present", "failed", False)
_PROCESS: Final = {
    "Image": "exe", "CommandLine": "command", "User": "user", "ProcessId": "pid",
    "ParentImage": "parent_exe", "ParentCommandLine": "parent_command", "ParentProcessId": "ppid",
}  # fmt: skip
_CREATING: Final = ["file.open", "file.rename", "file.link", "file.symlink"]
_IS_NEW: Final = (Check("present", "created", True), Check("matches", "kind", "link$"))
# For each category: which events it means, its own fields, and what a finding quotes.
_CATEGORIES: Final = {
    "process_creation": (
        [Check("equals", "kind", ["process.exec"]), _SUCCEEDED],
        {"CurrentDirectory": "cwd"},
        "{command}",
    ),
    "file_event": (
        [Check("equals", "kind", _CREATING), _SUCCEEDED, Check("any", parts=_IS_NEW)],
        {"TargetFilename": "written"},
        "{program} made {written}",
    ),
    "file_delete": (
        [Check("equals", "kind", ["file.delete"]), _SUCCEEDED],
        {"TargetFilename": "path"},
        "{program} deleted {path}",
    ),
    "network_connection": (
        [Check("equals", "kind", ["net.connect"]), Check("present", "port", True)],
        {
            "DestinationIp": "address",
            "DestinationPort": "port",
            "DestinationHostname": "domain",
            "Protocol": "protocol",
        },
        "{program} connected to {host}:{port}",
    ),
}
_GROUPS: Final = {
    conditions.ConditionAND: "all",
    conditions.ConditionOR: "any",
    conditions.ConditionNOT: "none",
}


class _UnsupportedError(ValueError):
    """The rule needs something that Sandtrail does not record or compare."""


class _Loader(yaml.SafeLoader):
    """Leaves dates as text, so that an impossible one is no error."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_into(loaded: RuleSet, path: Path) -> None:
    try:
        documents = [document for document in yaml.load_all(read_text(path), _Loader) if document]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SandtrailError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not documents:
        loaded.unsupported.append(f"{path.name}: it is empty")
    for document in documents:
        try:
            _add(loaded, _converted(_folded(document), path))
        except (SigmaError, re.error, ValueError, TypeError, AttributeError) as error:
            loaded.unsupported.append(f"{path.name}: {error}")


def _add(loaded: RuleSet, rule: Rule) -> None:
    """A rule replaces one of its id, so one whose id was copied or left out gets a number."""
    taken, wanted, number = {other.id: other for other in loaded.rules}, rule.id, 1
    while rule.id in taken and taken[rule.id] != rule:
        rule.id = f"{wanted}-{(number := number + 1)}"
    if rule.id not in taken:
        loaded.rules.append(rule)


def _folded(table: object) -> dict[str, Any]:
    return {str(k).lower(): v for k, v in table.items()} if isinstance(table, dict) else {}


def _text(value: object) -> str:
    """Metadata in a line, whatever type YAML took it for."""
    members = value if isinstance(value, list) else [value]
    texts = (str(m) for m in members if isinstance(m, str | int | float))
    return " ".join(", ".join(texts).split())[:_MAX_METADATA_CHARS]


def _converted(document: dict[str, Any], path: Path) -> Rule:
    """pySigma gets only the detection, because it refuses a rule for any odd metadata."""
    if "detection" not in document:
        raise _UnsupportedError("it is no detection rule")
    source = _folded(document.get("logsource"))
    product, category, service = (
        _text(source.get(key)).lower() for key in ("product", "category", "service")
    )
    if not (named := "/".join(filter(None, [product, category, service]))):
        raise _UnsupportedError("it has no logsource")
    if product not in ("", "linux") or category not in _CATEGORIES:
        raise _UnsupportedError(f"Sandtrail has no such log as {named}")
    events, fields, quote = _CATEGORIES[category]
    plain = {"title": "-", "logsource": {"category": category}, "detection": document["detection"]}
    parsed = (c.parsed for c in SigmaRule.from_dict(plain).detection.parsed_condition)
    detection = Check("any", parts=tuple(_check(node, _PROCESS | fields) for node in parsed))
    name = _text(document.get("id")) or path.stem
    with contextlib.suppress(ValueError):
        name = str(uuid.UUID(name))
    return Rule(
        id=f"sigma:{name}",
        severity=_severity(_text(document.get("level")).lower()),
        says=f"{re.sub('[{}]', '', _text(document.get('title')) or path.stem)}: {quote}",
        when=Check("all", parts=(*events, detection)),
        author=_text(document.get("author")) or "an unnamed author",
        reference=path.name,
    )


def _severity(level: str) -> str:
    """The level that it is a spelling of, or else medium."""
    close = difflib.get_close_matches(level, [*SEVERITIES, "informational"], 1)
    return close[0].replace("informational", "info") if close else "medium"


def _check(node: Any, fields: dict[str, str]) -> Check:
    if how := _GROUPS.get(type(node)):
        return Check(how, parts=tuple(_check(part, fields) for part in node.args))
    if not isinstance(node, conditions.ConditionFieldEqualsValueExpression):
        raise _UnsupportedError("it searches for keywords, in no field")
    if node.field == "Initiated":  # as every connect is
        return Check("all" if str(node.value).lower() == "true" else "any")
    if node.field not in fields:
        raise _UnsupportedError(f"Sandtrail has no field {node.field}")
    return _comparison(fields[node.field], node.value)


def _comparison(fact: str, value: Any) -> Check:
    if isinstance(value, types.SigmaExpansion):
        return Check("any", parts=tuple(_comparison(fact, member) for member in value.values))
    if isinstance(value, types.SigmaNull | types.SigmaExists):
        return Check("present", fact, getattr(value, "exists", False))
    if isinstance(value, types.SigmaCIDRExpression):
        return Check("within", fact, value.cidr)
    if isinstance(value, types.SigmaNumber):
        return Check("matches", fact, f"^{value.number}$")
    if isinstance(value, types.SigmaRegularExpression):
        flags = "".join(value.sigma_to_re_flag[flag] for flag in value.flags)
        pattern = f"(?{flags})" * bool(flags) + str(value.regexp)
        return Check("matches", fact, re.compile(pattern).pattern)
    if not isinstance(value, types.SigmaString) or value.contains_placeholder():
        raise _UnsupportedError(f"it compares by {type(value).__name__}")
    flags = "(?s)" if isinstance(value, types.SigmaCasedString) else "(?is)"
    return Check("matches", fact, flags + _pattern(value))


def _pattern(value: types.SigmaString) -> str:
    """Wildcards as a regular expression that never backtracks, so that no text is slow."""
    stretches = [""]
    for part in value.s:
        if part is types.SpecialChars.WILDCARD_MULTI:
            stretches.append("")
        else:
            stretches[-1] += re.escape(part) if isinstance(part, str) else "."
    first, *rest = stretches
    if not rest:
        return rf"\A{first}\Z"
    middle = "".join(f"(?=(.*?{stretch}))(?:\\{n})" for n, stretch in enumerate(rest[:-1], 1))
    return rf"\A{first}{middle}" + (rf".*{rest[-1]}\Z" if rest[-1] else "")
