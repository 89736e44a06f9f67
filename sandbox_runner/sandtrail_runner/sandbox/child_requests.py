"""Reads `sandtrail run`, `create`, `exec` and `stop` as given inside a sandbox.

The words are the sandbox's, so none of them names anything on the host: they only choose among
what the parent has.
"""

import argparse
import copy
from typing import Any, NoReturn

import msgspec

from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.model.events import is_within, recorded_path
from sandtrail.model.project import Project
from sandtrail.options.checks import Mount, checked_env
from sandtrail.options.declaration import LIMITS, OPTIONS
from sandtrail.options.network import NetworkOptions, checked_network
from sandtrail.options.sandbox import Children, SandboxOptions
from sandtrail_runner.admission.narrowing import narrowed_limit, narrowed_network

USAGE = """\
usage: sandtrail run [OPTIONS] [--timeout SECONDS] -- CMD...   in a child sandbox
       sandtrail create [OPTIONS]                              prints its name
       sandtrail exec NAME [--timeout SECONDS] -- CMD...
       sandtrail stop NAME
A child has at most what this sandbox has:
  --workspace shared|read-only|empty   default: shared, or empty in a microVM
  --mount DST[:ro]   --allow HOST   --network open   --secret NAME     default: none
  --memory SIZE   --cpus N   --pids N                                  default: the same
  --env NAME=VALUE   --children N
"""
_WHOSE = "this sandbox's"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, add_help=False, **options)

    def error(self, message: str) -> NoReturn:
        raise SandtrailError(f"{message[:300]}\n{USAGE}")


def parse_words(words: list[str]) -> argparse.Namespace:
    end = words.index("--") if "--" in words else len(words)
    if end > 500:
        raise SandtrailError("give up to 500 words before --")
    # In place of that value, older argparse gives an empty list, whatever the option's type.
    if any(word.partition("=")[2] == "--" for word in words[:end]):
        raise SandtrailError("no option takes -- as its value")
    parser = _Parser(prog="sandtrail")
    verbs = parser.add_subparsers(dest="verb", required=True)
    run, create, execute, stop = map(verbs.add_parser, ("run", "create", "exec", "stop"))
    for starter in (run, create):
        starter.add_argument("--workspace", choices=["shared", "read-only", "empty"])
        starter.add_argument("--network", choices=["none", "open"])
        for flag in ("--mount", "--allow", "--secret", "--env"):
            starter.add_argument(flag, action="append", default=[])
        starter.add_argument("--memory")
        starter.add_argument("--cpus", type=float)
        starter.add_argument("--pids", type=int)
        starter.add_argument("--children", type=int, default=0)
    for caller in (run, execute):
        caller.add_argument("--timeout", type=float)
    for named in (execute, stop):
        named.add_argument("name")
    asked = parser.parse_args(words[:end])
    asked.command = words[end + 1 :]
    return asked


def child_options(asked: argparse.Namespace, parent: SandboxOptions, room: int) -> SandboxOptions:
    """`room` is how many more descendants the parent may have now."""
    if room < 1 or not 0 <= asked.children < room:
        raise AccessError(f"refused: the policy leaves room for {room} more sandboxes now")
    if asked.children and parent.children.depth < 2:
        raise AccessError("refused: the policy's depth lets this child have no children")
    if missing := [pair for pair in asked.env if "=" not in pair]:
        raise SandtrailError(f"--env takes NAME=VALUE, not {missing[0][:100]!r}")
    wanted = {name: OPTIONS[name].checked(getattr(asked, name, None)) for name in LIMITS}
    child = msgspec.structs.replace(
        parent,
        mounts=[_mount(text, parent) for text in dict.fromkeys(asked.mount)],
        network=_network(asked, parent.network),
        **{n: narrowed_limit(n, wanted[n], getattr(parent, n), _WHOSE) for n in LIMITS},
        env=checked_env(dict(pair.split("=", 1) for pair in asked.env)),
        children=Children(asked.children, max(1, parent.children.depth - 1)),
        agent=None,
        snapshot=None,
    )
    _choose_the_workspace(child, asked.workspace)
    child.project = parent.project and _project(parent.project, child, asked.workspace)
    for source in filter(None, (child.workspace, child.image, *(m.source for m in child.mounts))):
        _refuse_if_replaceable(source, parent)
    return child


def _choose_the_workspace(child: SandboxOptions, choice: str | None) -> None:
    works_on_copies = child.capabilities.works_on_copies
    shares_writes = choice not in (None, "empty") or not all(m.read_only for m in child.mounts)
    if works_on_copies and shares_writes:
        raise SandtrailError("a microVM works on copies, so its child can share only :ro mounts")
    if works_on_copies or choice == "empty":
        child.workspace = ""
    elif choice == "read-only":
        child.read_only = [*child.read_only, child.workspace]


def _project(parents: Project, child: SandboxOptions, workspace: str | None) -> Project:
    project = copy.deepcopy(parents)
    project.notes = []
    for loan in [loan for loan in project.loans if loan.name == "git"]:
        # The parent could put a link in the place of what is guarded.
        if workspace == "read-only" or project.guarded:
            loan.close()
        if not child.workspace:
            project.withdraw(loan)
    project.guarded = []
    project.host_path = project.host_path if child.workspace else None
    return project


def _mount(text: str, parent: SandboxOptions) -> Mount:
    is_read_only, host_path = text.endswith(":ro"), (parent.project or Project()).host_path
    destination = recorded_path(text.removesuffix(":ro"), host_path)
    for mount in parent.mounts:
        if mount.destination == destination:
            return Mount(mount.source, destination, mount.read_only or is_read_only)
    raise AccessError(f"refused: this sandbox has no mount at {destination[:300]}")


def _refuse_if_replaceable(source: str, parent: SandboxOptions) -> None:
    """The parent could have put a link to anywhere in its place."""
    writable = [parent.workspace, *(m.source for m in parent.mounts if not m.read_only)]
    if any(source != folder and is_within(source, folder) for folder in writable):
        raise AccessError("refused: that image or mount lies within a folder that can be written")


def _network(asked: argparse.Namespace, most: NetworkOptions | None) -> NetworkOptions | None:
    network = checked_network(asked.network, asked.allow, [], [], env={})
    for name in dict.fromkeys(asked.secret):
        if not (secrets := [s for s in (most.secrets if most else []) if s.name == name]):
            raise AccessError(f"refused: this sandbox has no secret {name[:100]}")
        network = network or NetworkOptions(False, [], [], [])
        network.secrets += secrets
    return narrowed_network(network, most, _WHOSE)
