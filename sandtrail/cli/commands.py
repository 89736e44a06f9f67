"""The index of commands. Only the module of the one that is asked for is imported."""

import argparse
import importlib
import keyword
from typing import Final

import sandtrail
from sandtrail.cli.arguments import Command, Parser
from sandtrail.model.errors import SandtrailError

# By job: each command's name, the module of its handler, and what it does.
GROUPS: Final = {
    "get started": [
        ("setup", "setup", "get a runsc that works, and say what else is missing"),
        ("doctor", "doctor", "what works here, and the cure for what does not"),
        ("demo", "demo", "watch a small agent go wrong, and see the account"),
        ("guest", "guest", "build what --backend firecracker boots; needs no root"),
    ],
    "run things in a sandbox": [
        ("run", "running", "run one command in a new sandbox, and say what it did"),
        ("create", "running", "start a sandbox that stays, and print its name"),
        ("exec", "running", "run a command in a sandbox that is there"),
        ("pause", "running", "pause a sandbox"),
        ("resume", "running", "resume a sandbox"),
        ("stop", "running", "stop a sandbox"),
        ("sync", "running", "bring a microVM's changes to the workspace now"),
        ("snapshot", "snapshots", "save a sandbox's memory and files; it goes on"),
        ("snapshots", "snapshots", "list snapshots, or remove one"),
        ("mcp", "mcp", "serve recorded tools to an agent, over MCP on stdio"),
    ],
    "record what runs elsewhere": [
        ("runtime", "runtime", "print the settings for `docker run --runtime sandtrail`"),
        ("attach", "attaching", "record a running container or cgroup, until `stop`"),
        ("listen", "attaching", "record gVisor sandboxes that others launch"),
        ("hook", "receiving", "record an agent's hook, given as JSON on stdin"),
        ("import", "receiving", "read a bundle, a trace file or an agent's transcript"),
    ],
    "investigate": [
        ("ls", "reading", "the sandboxes, newest first"),
        ("show", "reading", "the one-screen account of a record"),
        ("events", "reading", "the raw events, in order"),
        ("touched", "reading", "yes, no or unknown (exit 0, 1, 3), and why"),
        ("why", "reading", "where the agent had met what a call or finding acted on"),
        ("search", "findings", "which runs and calls mention some text"),
        ("compare", "changes", "what is new in B since A"),
        ("sql", "reading", "read-only SQL over events, calls and sandboxes"),
        ("explain", "explaining", "ask a model, and check its citations"),
        ("dashboard", "dashboard", "watch and investigate in a browser"),
    ],
    "see and undo changes": [
        ("diff", "changes", "what a run changed, as a patch"),
        ("blame", "reading", "for each line of a file, the call that wrote it"),
        ("restore", "restoring", "undo what a run did to your files"),
    ],
    "findings and policies": [
        ("findings", "findings", "what the rules found, worst first"),
        ("acknowledge", "triage", "mark findings as seen"),
        ("suppress", "triage", "hide findings"),
        ("reopen", "triage", "open findings again"),
        ("exception", "triage", "add, list and revoke exceptions, which suppress later findings"),
        ("approvals", "approvals", "the acts that a policy holds for a person"),
        ("approve", "approvals", "let a held act happen"),
        ("deny", "approvals", "refuse a held act"),
        ("scan", "findings", "run rules over old records"),
        ("policy", "changes", "print the smallest policy under which a run would pass"),
    ],
    "keep evidence": [
        ("export", "evidence", "write a record to a file"),
        ("verify", "evidence", "check a record's seals (exit 0 or 1)"),
        ("key", "evidence", "print the public key that this home's records are sealed with"),
        ("hold", "maintenance", "spare a record from retention, or list the holds"),
    ],
    "operate the daemon": [
        ("serve", "serving", "run the daemon in the foreground"),
        ("down", "serving", "stop the daemon; sandboxes go on, and are recorded"),
        ("token", "tokens", "create, list and revoke tokens"),
        ("hosts", "fleet", "the hosts that send their records here"),
        ("prune", "maintenance", "apply keep_days and keep_size now"),
        ("reindex", "maintenance", "rebuild the database from the journals"),
    ],
}
COMMANDS: Final = {
    name: (module, summary) for rows in GROUPS.values() for name, module, summary in rows
}


def parse(words: list[str]) -> argparse.Namespace:
    """The arguments of the command that `words` names, with its `handler`."""
    if not words or words[0] not in COMMANDS:
        return _parse_without_a_command(words)
    name, *words = words
    module, summary = COMMANDS[name]
    handlers = importlib.import_module(f"sandtrail.cli.{module}")
    command: Command = getattr(handlers, name + "_" * keyword.iskeyword(name))
    return command.parse(name, summary, words)


def _parse_without_a_command(words: list[str]) -> argparse.Namespace:
    if words and not words[0].startswith("-"):
        from difflib import get_close_matches  # start-up time counts

        hint = "".join(
            f" (did you mean {name}?)" for name in get_close_matches(words[0], COMMANDS, 1)
        )
        raise SandtrailError(f"no command {words[0]!r}{hint}; see `sandtrail --help`")
    listed = (
        "\n".join([f"{job}:", *(f"  {name:<13}{summary}" for name, _, summary in rows)])
        for job, rows in GROUPS.items()
    )
    parser = Parser(
        prog="sandtrail",
        usage="sandtrail COMMAND [--help | ARGUMENTS...]",
        description="\n\n".join([(sandtrail.__doc__ or "").partition("\n")[0], *listed]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"sandtrail {sandtrail.__version__}")
    parser.parse_args(words)
    parser.exit(2, parser.format_help())
