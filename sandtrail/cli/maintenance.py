"""`sandtrail reindex`, `prune` and `hold`."""

import argparse
from collections import Counter

from sandtrail.cli import output
from sandtrail.cli.arguments import JSON, OPTIONAL_REF, argument, switch, takes
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time
from sandtrail.model.text import count, size
from sandtrail.sdk.client import Client
from sandtrail.sdk.transport import running_daemon


@takes()
def reindex(_: argparse.Namespace) -> int:
    loaded = _client_with_these_settings().reindex()
    output.say(
        f"loaded {count(loaded.sandboxes, 'record')} ({loaded.incomplete:,} incomplete), "
        f"{count(loaded.events, 'event')}, {count(loaded.spans, 'span')}, "
        f"{count(loaded.findings, 'finding')}, {count(loaded.triage, 'triage decision')} "
        f"and {count(loaded.actions, 'action')}"
    )
    if copies := loaded.loaded_elsewhere:
        output.say(f"left {count(len(copies), 'record')} alone, which another home loads")
    for name, reason in loaded.unreadable.items():
        output.say(f"cannot load {name}: {reason}")
    return 1 if loaded.unreadable else 0


@takes(JSON, switch("--dry-run", "only say what would go"))
def prune(arguments: argparse.Namespace) -> int:
    pruned = _client_with_these_settings().prune(dry_run=arguments.dry_run)
    if arguments.json:
        output.print_json(pruned)
        return 0
    if not pruned.has_limits:
        output.say(
            "the daemon has neither keep_days nor keep_size, so all is kept; "
            "set one in config.toml, and run `sandtrail down`"
        )
        return 0
    if rows := [[j.id, j.name or "(spans)", _minute(j.ended_ns), j.limit] for j in pruned.removed]:
        output.print_table([["JOURNAL", "NAME", "ENDED (UTC)", "LIMIT"], *rows])
    output.say(
        f"{'would remove' if pruned.dry_run else 'removed'} {count(len(rows), 'journal')}, "
        f"about {size(pruned.bytes_freed)}, leaving {size(pruned.bytes_kept)}"
        + ", which is still over keep_size"
        * pruned.is_over_size
    )
    for reason, number in Counter(pruned.spared.values()).items():
        output.say(f"spared {count(number, 'journal')}: {reason}")
    if pruned.warning and pruned.bytes_for_findings:
        output.say(pruned.warning)
    return 0


@takes(OPTIONAL_REF, JSON, argument("--reason"), switch("--release", "end the hold"))
def hold(arguments: argparse.Namespace) -> int:
    if arguments.ref is None:
        if arguments.release or arguments.reason:
            raise SandtrailError("give the record to hold or release; `sandtrail ls` lists them")
        return output.print_list(
            Client().holds(),
            ["RECORD", "BY", "SINCE (UTC)", "REASON"],
            lambda held: [held.subject, held.user, _minute(held.time_ns), held.reason],
            "nothing is on hold",
            as_json=arguments.json,
        )
    changed = Client().hold(arguments.ref, arguments.reason or "", release=arguments.release)
    if arguments.json:
        output.print_json(changed)
    else:
        output.say(f"{changed.subject} is {'no longer ' * arguments.release}on hold")
    return 0


def _client_with_these_settings() -> Client:
    """A client, unless the daemon has other settings: it would rebuild or prune by those."""
    home = Home.open()
    config = load_config(home.config)
    has_wishes = config.clickhouse_url or config.keep_days or config.keep_size is not None
    is_local = has_wishes and not config.url and running_daemon(home)
    if is_local and home.daemon_lock.read_text() not in ("", config.daemon_digest()):
        raise SandtrailError(
            "the running daemon started with other settings, and would go by those; "
            "run `sandtrail down` first, or give this command the daemon's environment"
        )
    return Client()


def _minute(time_ns: int) -> str:
    return plain_time(time_ns)[:-3]
