"""A record's report: one HTML page that loads nothing and runs nothing."""

import html
from collections.abc import Mapping
from typing import Any, Final

import msgspec

from sandtrail.model.account import Account
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.text import count, printable
from sandtrail.summary.event_lines import event_line
from sandtrail.summary.render import BEFOREHAND, Room
from sandtrail.summary.render_account import render_account

_STYLE: Final = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
pre { font: 13px/1.45 ui-monospace, monospace; background: #8881; padding: 1rem; overflow-x: auto }
details { border-top: 1px solid #8884; padding: .5rem 0; overflow-wrap: anywhere }
summary { cursor: pointer } small { opacity: .7 }
b { display: inline-block; width: 4.5rem; text-align: center; border-radius: 4px; color: #fff;
    background: #667; font-size: 12px; margin-right: .5rem }
.medium { background: #a60 } .high, .critical, .incomplete { background: #b22 }
.incomplete { color: #fff; padding: .5rem 1rem }
"""


def report(account: Account, events: Mapping[tuple[str | None, int], Event]) -> str:
    """`events` has those behind the findings, by sandbox id and seq."""
    plain = msgspec.structs.replace(account, findings=[])
    verdict = f"<p>The record is complete, with {count(account.effects.events, 'event')}.</p>"
    if not account.complete:
        verdict = '<p class="incomplete">The record is incomplete: more may have happened.</p>'
    if account.self_reported:
        said = "Some of this is self-reported: a program's own word, which nothing observed."
        verdict += f'<p class="incomplete">{said}</p>'
    findings = "".join(_finding(finding, events) for finding in account.findings)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Sandtrail: {_text(account.ref)}</title><style>{_STYLE}</style>
<h1>What happened in {_text(account.ref)}</h1>{verdict}
<h2>Findings</h2>{findings or "<p>None.</p>"}
<h2>Account</h2>{_block(render_account(plain, Room(120, 60, 12, 2000)))}
<details><summary>Everything, unfolded</summary>{_block(render_account(plain, Room.unlimited()))}
</details><p><small>Times are UTC. This page is not signed; a bundle is.</small></p></html>
"""


def _finding(finding: Finding, events: Mapping[tuple[str | None, int], Event]) -> str:
    behind = filter(None, (events.get((finding.sandbox_id, seq)) for seq in finding.events))
    facts: list[Any] = [
        finding.rule,
        BEFOREHAND.get(finding.response or ""),
        finding.author and f"by {finding.author}",
        finding.count > 1 and f"{finding.count:,} times",
        finding.span_id and f"span {finding.span_id}",
        finding.status != "open" and f"{finding.status}: {finding.status_reason or 'no reason'}",
    ]
    return (
        f'<details><summary><b class="{_text(finding.severity)}">{_text(finding.severity)}</b>'
        f"{_text(finding.message)} <small>{_text(', '.join(filter(None, facts)))}</small></summary>"
        f"{_block([event_line(event) for event in behind])}</details>"
    )


def _block(lines: list[str]) -> str:
    return "<pre>" + "\n".join(map(_text, lines)) + "</pre>"


def _text(captured: str) -> str:
    return html.escape(printable(captured))
