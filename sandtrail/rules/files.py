"""Reads rule files: Sandtrail's own TOML, and Sigma's YAML."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.home.config import check_pattern
from sandtrail.home.settings_file import SettingsFile, suggestion
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import ALL_KINDS
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import Check, Rule, RuleSet
from sandtrail.rules.engine import PLACEHOLDER
from sandtrail.rules.facts import FACTS
from sandtrail.rules.sources import SIGMA_SUFFIXES, SUFFIXES, files_below, rule_files, stamp_of

_DEFAULT_FILE: Final = Path(__file__).with_name("default.toml")
_MAX_DEPTH: Final = 100
VERSION: Final = 1
MAX_RULES: Final = 2000
_KINDS: Final = (*ALL_KINDS, "tool")
_Tables = dict[str, Any] | list[dict[str, Any]]


class _Written(msgspec.Struct, kw_only=True):
    id: str
    severity: str
    says: str
    when: _Tables
    unless: _Tables = []
    after: _Tables = []
    same: tuple[str, str] | None = None
    at_least: int = 1
    per: str | None = None
    author: str | None = None


class _File(msgspec.Struct):
    version: int = VERSION
    rule: list[dict[str, Any]] = []


@functools.cache
def default_rules() -> list[Rule]:
    return _read_toml(_DEFAULT_FILE)


def in_force(given: RuleSet) -> list[Rule]:
    """The default and given rules, less the disabled. A given one replaces one of its id."""
    by_id = {rule.id: rule for rule in (*default_rules(), *given.rules)}
    return [rule for rule in by_id.values() if rule.id not in given.disable]


def load_rules(paths: Iterable[Path], *, usual: Path | None = None) -> RuleSet:
    """Read rule files. A folder stands for all those below it, and each path must yield a rule.

    Only `usual`, the home's folder, may be missing or empty.
    """
    loaded = RuleSet()
    for path in (*filter(None, [usual]), *paths):
        stamp = stamp_of(path.absolute())  # first, so that no change goes unnoticed
        found = _read(path) if path is not usual or os.path.lexists(path) else RuleSet()
        if not found.rules and path is not usual:
            raise SandtrailError(f"{path} yields no rule: {_why_empty(path, found)}")
        loaded.rules += found.rules
        loaded.unsupported += found.unsupported
        source = RuleSource(str(path.absolute()), len(found.rules), stamp, path is usual)
        loaded.sources.append(source)
        _check_number(loaded, path)
    return loaded


def _read(source: Path) -> RuleSet:
    loaded = RuleSet()
    for file in rule_files(source):
        if file.suffix.lower() in SIGMA_SUFFIXES:
            try:
                from sandtrail.rules import sigma  # slow to import
            except ModuleNotFoundError as error:
                raise SandtrailError(f"{file} needs the SDK's extra `sigma`; install it") from error
            sigma.read_into(loaded, file)
        else:
            loaded.rules += _read_toml(file)
        _check_number(loaded, source)
    return loaded


def _check_number(loaded: RuleSet, source: Path) -> None:
    if len(loaded.rules) > MAX_RULES:
        raise SandtrailError(f"{source} brings more than {MAX_RULES:,} rules; give fewer")


def _why_empty(source: Path, found: RuleSet) -> str:
    if found.unsupported:
        return f"what it has is not supported ({first_few(found.unsupported, '; ')})"
    if others := sorted(file.name for file in files_below(source)):
        return f"rule files end in {', '.join(SUFFIXES)}, and it has only {first_few(others)}"
    return "the folder is empty; put .toml or Sigma .yml files there, or leave it out"


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    return separator.join(items[:5]) + f"{separator}and {len(items) - 5:,} more" * (len(items) > 5)


def check_still_supported(before: Iterable[Rule], after: RuleSet) -> None:
    """An edit that spoils a Sigma rule is a broken one, even if other rules remain."""
    left = {rule.id for rule in after.rules}
    files = tuple(f"{rule.reference}: " for rule in before if rule.id not in left)
    if reasons := [reason for reason in after.unsupported if reason.startswith(files)]:
        raise SandtrailError(first_few(reasons, "; "))


def check_received(rule: Rule) -> None:
    """Check a rule that came through the API, and so from no file that was checked."""
    is_sound = rule.severity in SEVERITIES and rule.at_least > 0 and not _unknown_facts(rule)
    if not (is_sound and all(_is_sound(check, 0) for check in (rule.when, rule.after) if check)):
        raise SandtrailError(f"the rule {rule.id!r} is malformed; send it with `sandtrail scan`")


def _unknown_facts(rule: Rule | _Written) -> list[str]:
    quoted = [name for _, name in PLACEHOLDER.findall(rule.says)]
    return [n for n in (*quoted, *(rule.same or ()), *filter(None, [rule.per])) if n not in FACTS]


def _is_sound(check: Check, depth: int) -> bool:
    if check.how in ("all", "any", "none"):
        is_shallow = depth < _MAX_DEPTH and not check.fact
        return is_shallow and all(_is_sound(part, depth + 1) for part in check.parts)
    wanted = {"present": bool, "equals": list, "within": str, "matches": str}.get(check.how)
    if not (wanted and check.fact in FACTS and isinstance(check.value, wanted)):
        return False
    if check.how == "matches":
        check_pattern(str(check.value), "a rule")
    return True


def _read_toml(path: Path) -> list[Rule]:
    file = SettingsFile(path)
    content = file.convert(file.table, _File, VERSION)
    rules = [_rule(file, file.convert(table, _Written)) for table in content.rule]
    if not rules:
        raise SandtrailError(f"{path} has no rule; begin each with [[rule]]")
    ids = [rule.id for rule in rules]
    for twice in (name for name in ids if ids.count(name) > 1):
        raise file.error(twice, f"two rules are called {twice}; rename one")
    return rules


def _rule(file: SettingsFile, written: _Written) -> Rule:
    if (severity := written.severity.lower()) not in SEVERITIES:
        raise file.error(severity, f"no severity {severity!r}; {suggestion(severity, SEVERITIES)}")
    if written.at_least < 1 or not written.when:
        raise file.error(written.id, f"{written.id} needs a `when`, and an `at_least` of 1 or more")
    when = _any(file, written.when, is_event=True)
    for name in _unknown_facts(written):
        raise file.error(name, f"no fact {name!r}; {suggestion(name, FACTS)}")
    if written.unless:
        when = Check("all", parts=(when, Check("none", parts=_any(file, written.unless).parts)))
    return Rule(
        id=written.id, severity=severity, says=written.says, when=when,
        after=_any(file, written.after, is_event=True) if written.after else None,
        same=written.same, at_least=written.at_least, per=written.per, author=written.author,
    )  # fmt: skip


def _any(file: SettingsFile, tables: _Tables, *, is_event: bool = False) -> Check:
    alternatives = []
    for table in [tables] if isinstance(tables, dict) else tables:
        wanted, checks = file.keys_of(table, FACTS), []
        if is_event or "kind" in wanted:
            checks.append(Check("equals", "kind", _kinds(file, wanted.pop("kind", None))))
        if is_event and "error" not in wanted:
            wanted = {"failed": False} | wanted
        checks += [_check(file, name, value) for name, value in wanted.items() if value != "any"]
        alternatives.append(Check("all", parts=tuple(checks)))
    return Check("any", parts=tuple(alternatives))


def _kinds(file: SettingsFile, given: object) -> list[str]:
    kinds = []
    for name in (str(name).lower() for name in (given if isinstance(given, list) else [given])):
        if not (found := [kind for kind in _KINDS if name in (kind, kind.partition(".")[0])]):
            problem = f"no kind {name!r}" if given else "each `when` and `after` needs a kind"
            raise file.error(name if given else "when", f"{problem}; {suggestion(name, _KINDS)}")
        kinds += found
    return kinds


def _check(file: SettingsFile, name: str, value: object) -> Check:
    if isinstance(value, bool):
        return Check("present", name, value)
    values: list[Any] = value if isinstance(value, list) else [value]
    if all(isinstance(member, int) for member in values):
        return Check("equals", name, values)
    # Compiling the default rules' patterns would slow every start. A test does it.
    for pattern in values if file.path != _DEFAULT_FILE else ():
        try:
            re.compile(pattern)
        except (re.error, TypeError, RecursionError, OverflowError) as error:
            problem = f"{name} takes regular expressions, numbers, true or false ({error})"
            raise file.error(str(pattern), problem) from error
    checks = tuple(Check("matches", name, pattern) for pattern in values)
    return checks[0] if len(checks) == 1 else Check("any", parts=checks)
