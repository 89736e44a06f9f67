"""The command line. Each command names its handler, which is imported only when it is needed."""

import argparse
import keyword
from collections.abc import Callable
from typing import Any, NoReturn

import sandtrail
from sandtrail.home.links import DEFAULT_PORT
from sandtrail.model.api import ROLES
from sandtrail.model.backends import BACKENDS
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import SEVERITIES
from sandtrail.options.sandbox import DEFAULT_IDLE_SECONDS

_REF = "a sandbox's name (its latest use), its id, or a trace id"

_KEY = "the public key of the home that made it"
_CALL = "only this call: its number, or six characters of its or its span's id"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise SandtrailError(f"{message}; see `{self.prog} --help`")


def build_parser() -> Parser:
    parser = Parser(prog="sandtrail", description=(sandtrail.__doc__ or "").partition("\n")[0])
    parser.add_argument("--version", action="version", version=f"sandtrail {sandtrail.__version__}")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND")

    def command(name: str, module: str, summary: str, *, json: bool = False) -> Parser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(handler=(module, name + "_" * keyword.iskeyword(name)))
        if json:
            added.add_argument("--json", action="store_true", help="print JSON")
        return added

    run = command("run", "running", "run one command in a new sandbox, and say what it did")
    run.usage = "sandtrail run [OPTIONS] (-- CMD... | --agent NAME [-- ARGUMENTS...])"
    _add_sandbox_options(run)
    _add_call_options(run)
    run.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    create = command("create", "running", "start a sandbox that stays, and print its name")
    _add_sandbox_options(create)
    create.add_argument(
        "--idle-timeout",
        type=float,
        default=DEFAULT_IDLE_SECONDS,
        metavar="SECONDS",
        help="stop it after so long without a command (default: an hour; 0: never)",
    )

    execute = command("exec", "running", "run a command in a sandbox that is there")
    execute.usage = "sandtrail exec [OPTIONS] NAME -- CMD..."
    execute.add_argument("name", metavar="NAME")
    _add_call_options(execute)
    _add_list(execute, "--env", "NAME[=VALUE]", "set a variable, or pass this one on")
    execute.add_argument("--cwd", default="", metavar="DIR", help="default: the workspace")
    execute.add_argument("command", nargs="*", help=argparse.SUPPRESS)
    for verb in ("pause", "resume", "stop"):
        command(verb, "running", f"{verb} a sandbox").add_argument("name", metavar="NAME")
    sync = command("sync", "running", "bring a microVM's changes to the workspace now")
    sync.add_argument("name", metavar="NAME")
    snapshot = command("snapshot", "snapshots", "save a sandbox's memory and files; it goes on")
    snapshot.add_argument("name", metavar="NAME")
    snapshot.add_argument("snapshot", nargs="?", metavar="SNAPSHOT", help="a name for it")
    snapshots = command("snapshots", "snapshots", "list snapshots, or remove one", json=True)
    snapshots.add_argument("--remove", metavar="SNAPSHOT")
    guest = command("guest", "guest", "build what --backend firecracker boots; needs no root")
    guest.add_argument("--kernel", metavar="FILE", help="a vmlinux, a bzImage, or a .deb of one")
    guest.add_argument("--modules", metavar="DIR", help="default: /lib/modules/ITS-RELEASE")
    guest.add_argument("--image", metavar="PATH", help="prepare this, and not the default root")
    guest.add_argument("--rebuild", action="store_true", help="download everything again")

    attach = command("attach", "attaching", "record a running container or cgroup, until `stop`")
    target = attach.add_mutually_exclusive_group(required=True)
    target.add_argument("--cgroup", metavar="PATH", help="a version 2 cgroup, and those below it")
    target.add_argument("--pid", type=int, help="the whole cgroup of this process")
    target.add_argument("--container", metavar="ID", help="of Docker, containerd, Podman or runc")
    _add_record_options(attach)
    listen = command("listen", "attaching", "record gVisor sandboxes that others launch")
    listen.add_argument("--socket", metavar="PATH", help="default: seccheck.sock in the home")
    listen.add_argument("--config", action="store_true", help="print the settings for runsc")
    listen.add_argument("--bundles", metavar="DIR", help="pods' OCI bundles; default: containerd's")
    _add_list(listen, "--label", "KEY=VALUE", "keep a label with each record")

    hook = command("hook", "receiving", "record an agent's hook, given as JSON on stdin")
    hook.add_argument(
        "--settings",
        nargs="?",
        const="claude",
        choices=["claude", "codex"],
        help="print the settings that make an agent inside a sandbox call this",
    )
    spans = command("import", "receiving", "read a bundle, OTLP JSON or an agent's transcript")
    spans.add_argument("--key", metavar="FILE", help=_KEY)
    spans.add_argument("files", nargs="+", metavar="FILE", help="may be gzipped; - is stdin")

    show = command("show", "reading", "the one-screen account of a record", json=True)
    show.add_argument("ref", metavar="REF", help=_REF)
    show.add_argument("--all", action="store_true", help="list everything, without folding")

    events = command("events", "reading", "the raw events, in order", json=True)
    events.add_argument("ref", metavar="REF", help=_REF)
    events.add_argument("-f", "--follow", action="store_true", help="until the sandbox ends")
    _add_list(events, "--kind", "KIND", "only this kind (file.open) or family (file)")
    events.add_argument("--path", metavar="GLOB", help="only these paths; * crosses folders")

    touched = command("touched", "reading", "yes, no or unknown (exit 0, 1, 3), and why", json=True)
    touched.add_argument("ref", metavar="REF", help=_REF)
    touched.add_argument("subject", metavar="PATH_OR_HOST", help="a folder covers all inside it")

    ls = command("ls", "reading", "the sandboxes, newest first", json=True)
    ls.add_argument("--all", action="store_true", help="not only the newest 50")

    sql = command("sql", "reading", "read-only SQL over events, calls and sandboxes", json=True)
    sql.add_argument("query", metavar="QUERY", help="a SELECT, or - to read it from stdin")

    mcp = command("mcp", "mcp", "serve recorded tools to an agent, over MCP on stdio")
    mcp.add_argument("--investigate", action="store_true", help="only tools that read records")
    _add_sandbox_options(mcp)

    _add_investigating(command)

    _add_serving(command)
    command("down", "serving", "stop the daemon; sandboxes go on, and are recorded")
    command("setup", "setup", "get a runsc that works, and say what else is missing")
    command("doctor", "doctor", "what works here, and the cure for what does not", json=True)
    demo = command("demo", "demo", "watch a small agent go wrong, and see the account")
    demo.add_argument("--base-url", help="a real OpenAI-style endpoint; uses $OPENAI_API_KEY")
    demo.add_argument("--model", help="the model to ask at --base-url")
    return parser


def _add_serving(command: Callable[..., Parser]) -> None:
    dashboard = command("dashboard", "dashboard", "watch and investigate in a browser")
    dashboard.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    serve = command("serve", "serving", "run the daemon in the foreground")
    serve.add_argument("--port", type=int, help="listen on TCP too; clients need a token")
    serve.add_argument("--feed", metavar="DIR_OR_URL", help="ship events and findings as OCSF")
    serve.add_argument("--system", action="store_true", help="as root: record for every local user")
    command("hosts", "fleet", "the hosts that send their records here", json=True)
    command("reindex", "upkeep", "rebuild the database from the journals")
    prune = command("prune", "upkeep", "apply keep_days and keep_size now", json=True)
    prune.add_argument("--dry-run", action="store_true", help="only say what would go")
    hold = command("hold", "upkeep", "spare a record from retention, or list the holds", json=True)
    hold.add_argument("ref", nargs="?", metavar="REF", help=_REF)
    hold.add_argument("--reason")
    hold.add_argument("--release", action="store_true", help="end the hold")
    for server in (dashboard, serve):
        server.add_argument("--host", default="127.0.0.1", help="any but loopback needs TLS")
        server.add_argument("--tls-cert", metavar="FILE", help="the certificate and its chain")
        server.add_argument("--tls-key", metavar="FILE")
    token = command("token", "tokens", "create, list and revoke tokens")
    actions = token.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token")
    create.add_argument("--role", type=str.lower, choices=ROLES, default="viewer")
    for action in (create, actions.add_parser("revoke", help="refuse a token from now on")):
        action.add_argument("name", metavar="NAME", help="whose it is")
    actions.add_parser("ls", help="names and roles").add_argument("--json", action="store_true")


def _add_investigating(command: Callable[..., Parser]) -> None:
    def about_a_record(name: str, module: str, summary: str, *, json: bool = False) -> Parser:
        added = command(name, module, summary, json=json)
        added.add_argument("ref", metavar="REF", help=_REF)
        return added

    findings = command("findings", "findings", "what the rules found, worst first", json=True)
    findings.add_argument(
        "--severity", type=str.lower, choices=SEVERITIES, default="info", help="from this one on"
    )
    findings.add_argument("--all", action="store_true", help="suppressed ones too")
    scan = command("scan", "findings", "run rules over old records", json=True)
    _add_list(scan, "--rules", "PATH", "a TOML or Sigma file, or a folder; default: the usual")
    for lister in (findings, scan):
        lister.add_argument("ref", nargs="?", metavar="REF", help=f"{_REF}; default: all")
    for verb, summary in (
        ("acknowledge", "mark a finding as seen"),
        ("suppress", "hide a finding"),
    ):
        triage = command(verb, "findings", summary)
        triage.add_argument("id", metavar="ID")
        triage.add_argument("--reason", required=verb == "suppress")

    search = command("search", "findings", "which runs and calls mention some text", json=True)
    search.add_argument("text", nargs="?", metavar="TEXT", help="a path, host, command or prompt")
    search.add_argument("--secret", action="store_true", help="look for the secret on stdin")
    for bound in ("--since", "--until"):
        search.add_argument(bound, metavar="TIME", help="such as 2h, 7d or 2026-01-31 (UTC)")
    search.add_argument("--user")
    _add_list(search, "--label", "KEY=VALUE", "only runs with this label")

    diff = about_a_record("diff", "changes", "what a run changed, as a patch", json=True)
    restore = about_a_record("restore", "restoring", "undo what a run did to your files")
    restore.add_argument("path", nargs="?", metavar="PATH", help="only this file or folder")
    restore.add_argument("-y", "--yes", action="store_true", help="do not stop at the preview")
    restore.add_argument("--force", action="store_true", help="overwrite later edits too")
    restore.add_argument("--keep-new", action="store_true", help="leave the files that it created")
    restore.add_argument("--undo", action="store_true", help="take back the last restore")
    for chooser in (diff, restore):
        chooser.add_argument("--call", metavar="N", help=_CALL)
    compare = command("compare", "changes", "what is new in B since A", json=True)
    compare.add_argument("earlier", metavar="A")
    compare.add_argument("later", metavar="B")
    policy = command("policy", "changes", "print the smallest policy under which a run would pass")
    policy.add_argument("action", choices=["learn"])
    policy.add_argument("ref", metavar="REF", help=_REF)

    export = about_a_record("export", "evidence", "write a record to a file")
    export.add_argument(
        "--format", type=str.lower, choices=["bundle", "jsonl", "ocsf", "html"], default="bundle"
    )
    export.add_argument("-o", "--output", required=True, metavar="FILE", help="- is stdout")
    verify = command("verify", "evidence", "check a record's seals (exit 0 or 1)", json=True)
    verify.add_argument("ref", metavar="REF_OR_FILE")
    verify.add_argument("--key", metavar="FILE", help=_KEY)
    command("key", "evidence", "print the public key that this home's records are sealed with")

    explain = about_a_record(
        "explain", "explaining", "ask a model, and check its citations", json=True
    )
    explain.add_argument(
        "question", nargs="?", default="What happened, and what matters most?", metavar="QUESTION"
    )
    explain.add_argument("--base-url", help="an OpenAI-style endpoint; uses $SANDTRAIL_MODEL_KEY")
    explain.add_argument("--model")
    explain.add_argument("--print-request", action="store_true", help="print it, and send nothing")


def _add_list(parser: Any, flag: str, metavar: str, summary: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)


def _add_record_options(group: Any) -> None:
    group.add_argument("--name", help="a name for the sandbox and its record")
    _add_list(group, "--label", "KEY=VALUE", "keep a label with the record")
    _add_list(group, "--redact", "REGEX", "one more kind of secret to keep out of the record")
    _add_list(group, "--rules", "PATH", "more rules: a TOML or Sigma file, or a folder of them")
    _add_list(group, "--probe", "FILE.c", "add what this BCC program submits (eBPF only)")


def sandbox_defaults() -> dict[str, Any]:
    _add_sandbox_options(parser := Parser())
    return vars(parser.parse_args([]))


def _add_sandbox_options(parser: Parser) -> None:
    group = parser.add_argument_group("sandbox")
    _add_record_options(group)
    group.add_argument("--agent", metavar="NAME", help="claude, codex, or a preset of your own")
    group.add_argument("--backend", help=f"{' or '.join(BACKENDS)} (default: the first)")
    group.add_argument("--template", metavar="NAME", help="an image, limits and a policy")
    group.add_argument("--from", dest="origin", metavar="SNAPSHOT", help="start as a copy of it")
    group.add_argument(
        "--workspace", metavar="DIR", help="the project (default: .); @NAME is one in the home"
    )
    _add_list(group, "--mount", "SRC[:DST][:ro]", "show one more file or folder")
    group.add_argument("--policy", metavar="FILE", help="limits, mounts, network and responses")
    _add_list(group, "--read-only", "PATH", "in the workspace: the sandbox cannot change it")
    _add_list(group, "--hide", "PATH", "in the workspace: the sandbox finds it empty")
    group.add_argument(
        "--allow-git-hooks", action="store_true", help="let it set what git runs on your machine"
    )
    group.add_argument("--no-diff", action="store_true", help="keep no copies for diff and restore")
    group.add_argument(
        "--no-lend", action="store_true", help="no toolchains, caches or repository from outside it"
    )
    group.add_argument("--image", metavar="PATH", help="a root folder, tarball or OCI archive")
    _add_list(group, "--env", "NAME[=VALUE]", "set a variable, or pass this one on")
    group.add_argument("--memory", metavar="SIZE", help="such as 512M")
    group.add_argument("--cpus", type=float, metavar="N", help="such as 0.5")
    group.add_argument("--pids", type=int, metavar="N", help="processes and threads at once")
    group.add_argument("--record", default="all", metavar="all|none", help="none only isolates")
    group.add_argument(
        "--no-intake", action="store_true", help="take no spans or hooks; leaves port 4318 free"
    )
    group.add_argument(
        "--allow-broad-mount", action="store_true", help="allow / or your home folder as a mount"
    )
    group = parser.add_argument_group("network (default: none)")
    _add_list(group, "--allow", "HOST[:PORT]", "a name, *.name, address or range to let through")
    group.add_argument("--network", metavar="none|open", help="open allows the public internet")
    _add_list(group, "--inspect", "HOST", "allow it, and read its TLS: URLs and model calls")
    _add_list(group, "--secret", "NAME@HOST", "inspect it, and add $NAME only outside the sandbox")


def _add_call_options(parser: Parser) -> None:
    group = parser.add_argument_group("command")
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="then kill it; exit 124")
    group.add_argument("--traceparent", help="its trace (default: $TRACEPARENT, or a new one)")
    group.add_argument(
        "--fail-on", type=str.lower, choices=SEVERITIES, help="exit 122 on such a finding"
    )
    group.add_argument("--no-tty", action="store_true", help="use pipes even on a terminal")
    group.add_argument("-q", "--quiet", action="store_true", help="no summary unless it has gaps")
