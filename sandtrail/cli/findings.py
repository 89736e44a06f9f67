"""Commands that list and look for findings, and that search across records."""

import argparse
import sys
from pathlib import Path

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, OPTIONAL_REF, argument, repeated, switch, takes
from sandtrail.cli.reading import new_client
from sandtrail.cli.sandbox_flags import labels_in
from sandtrail.cli.triage import FILTERS, filters_in
from sandtrail.model.api import Search
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.findings import Finding, origins_that_differ
from sandtrail.model.text import count
from sandtrail.model.times import moment
from sandtrail.model.triage import GROUPINGS, FindingGroup
from sandtrail.rules.files import load_rules
from sandtrail.summary.render import finding_line
from sandtrail.summary.render_answers import doubt_lines


@takes(
    OPTIONAL_REF,
    JSON,
    FILTERS,
    switch("--all", "suppressed ones too"),
    argument("--group BY", f"count them by any of {','.join(GROUPINGS)}"),
)
def findings(arguments: argparse.Namespace) -> int:
    client, wanted = new_client(), filters_in(arguments)
    if arguments.group is not None:
        by = [name.strip() for name in arguments.group.replace("project", "repository").split(",")]
        groups = client.finding_groups(by, status="all" if arguments.all else "shown", **wanted)
        return _print_groups(groups, by, arguments)
    found = client.findings(arguments.ref)
    if wanted.keys() - {"ref"}:
        chosen = set(client.finding_ids(status="all", **wanted))
        found = [finding for finding in found if finding.id in chosen]
    shows_all = arguments.all or arguments.exception
    shown = [finding for finding in found if shows_all or finding.status != "suppressed"]
    _print(shown, arguments)
    if hidden := len(found) - len(shown):
        output.say(f"{count(hidden, 'suppressed finding')} left out; --all lists them")
    return 0


def _print_groups(groups: list[FindingGroup], by: list[str], arguments: argparse.Namespace) -> int:
    def row(group: FindingGroup) -> list[str]:
        figures = f"{group.findings:,}", f"{group.sandboxes:,}", plain_time(group.last_ns)
        return [group.severity, *(getattr(group, name) for name in by), *figures]

    heading = ["SEVERITY", *map(str.upper, by), "FINDINGS", "SANDBOXES", "LAST (UTC)"]
    return output.print_list(groups, heading, row, "no findings", as_json=arguments.json)


@takes(
    OPTIONAL_REF,
    JSON,
    repeated("--rules PATH", "a TOML or Sigma file, or a folder; default: the usual"),
)
def scan(arguments: argparse.Namespace) -> int:
    rules = load_rules(map(Path, arguments.rules))
    for reason in rules.unsupported:
        output.say(f"not supported: {reason}")
    if arguments.rules:
        output.say(
            f"{count(len(rules.rules), 'rule')} loaded, {len(rules.unsupported)} not supported"
        )
    _print(new_client().scan(arguments.ref, rules), arguments)
    return 0


def _print(found: list[Finding], arguments: argparse.Namespace) -> None:
    if arguments.json:
        for finding in found:
            output.print_json(finding.to_dict())
    elif found:
        told = origins_that_differ(found)
        rows = [
            [
                f.id,
                f.severity,
                f.sandbox,
                *(getattr(f, name) or "" for name in told),
                f.span_id or "",
                finding_line(f),
            ]
            for f in found
        ]
        heading = ["ID", "SEVERITY", "SANDBOX", *map(str.upper, told), "SPAN", "FINDING"]
        output.print_table([heading, *rows])
    else:
        output.say("no findings")


@takes(
    argument("text TEXT", "a path, host, command or prompt", nargs="?"),
    JSON,
    switch("--secret", "look for the secret on stdin"),
    *(
        argument(f"{bound} TIME", "such as 2h, 7d or 2026-01-31 (UTC)")
        for bound in ("--since", "--until")
    ),
    argument("--user"),
    repeated("--label KEY=VALUE", "only runs with this label"),
)
def search(arguments: argparse.Namespace) -> int:
    if bool(arguments.text) == arguments.secret:
        raise SandtrailError("give some text to look for, or --secret and the secret on stdin")
    text = arguments.text or sys.stdin.buffer.read(65536).decode("utf-8-sig", "surrogateescape")
    period = (
        moment(arguments.since, "--since"),
        moment(arguments.until, "--until", is_an_end=True),
    )
    labels = labels_in(arguments.label)
    answer = new_client().search(Search(text, *period, arguments.user, labels, arguments.secret))
    if arguments.json:
        for hit in answer.hits:
            output.print_json(hit)
    elif answer.hits:
        rows = [
            [
                hit.sandbox,
                plain_time(hit.time_ns),
                hit.span_id or "",
                " ".join(filter(None, [hit.where, hit.access])),
                f"{hit.count:,}",
                _from_the_match(hit.example, text),
            ]
            for hit in answer.hits
        ]
        heading = ["SANDBOX", "FIRST (UTC)", "SPAN", "IN", "TIMES", "FOR EXAMPLE"]
        output.print_table([heading, *rows], output.width_of(sys.stdout))
    if not answer.hits:
        doubts = doubt_lines(answer)
        output.say("nothing on record matches" + ", but it cannot know about these:" * bool(doubts))
        for line in doubts:
            output.say(line)
    if answer.has_more:
        output.say(
            f"over {len(answer.hits):,} match, and these are the newest; narrow it with --until"
        )
    return 0


def _from_the_match(example: str, text: str) -> str:
    """A table cuts a long cell in its middle, so the match has to stand near the start."""
    start = example.lower().find(text.strip().lower())
    return f"…{example[start - 10 :]}" if start > 20 and len(example) > 60 else example
