"""Every option of a sandbox, declared once.

Its flag, SDK keyword, REST field, policy key, admission check and line in the reference all come
from here. The recorder finds its value in the field of `SandboxOptions` that has its name.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Final, Literal, NamedTuple, TypedDict, get_origin

from sandtrail.model.backends import BACKENDS, DEFAULT_BACKEND
from sandtrail.options import checks
from sandtrail.options.checks import StrPath


class Option(NamedTuple):
    """How an option is given, and by whom. What is not stated here is not permitted."""

    usage: str  # the flag, and what follows it. A flag that starts with --no- turns it off
    help: str
    check: Callable[[Any], Any] | None = None  # of the value, or of each in a list
    default: Any = None
    policy: str | None = None  # SECTION.KEY. The system's policy caps limits and switches
    api: Literal["operator", "administrator"] | None = None  # who may give it over REST
    local_users: bool = False  # system mode takes it from any user, after checking it again
    with_snapshot: bool = False  # a copy of a snapshot may differ in it
    with_attach: bool = False
    group: str = "sandbox"  # in --help
    type: Any = str  # in a policy or a request. It follows from the annotation

    @property
    def flag(self) -> str:
        return self.usage.partition(" ")[0]

    def checked(self, value: Any) -> Any:
        value = self.default if value is None else value
        if self.type == list[str]:
            return [self.check(item) if self.check else item for item in checks.listed(value)]
        return self.check(value) if self.check and value is not None else value


_NETWORK: Final = "network (default: none)"


# fmt: off
class Options(TypedDict, total=False):
    """The keywords of `Sandbox`, after `workspace`."""

    name: Annotated[str | None, Option(
        "--name NAME", "a name for the sandbox and its record", checks.check_name,
        api="operator", local_users=True, with_snapshot=True, with_attach=True)]
    labels: Annotated[Mapping[str, str] | None, Option(
        "--label KEY=VALUE", "keep a label with the record", checks.checked_labels,
        api="operator", local_users=True, with_snapshot=True, with_attach=True)]
    redact: Annotated[Iterable[str], Option(
        "--redact REGEX", "one more kind of secret to keep out of the record", checks.checked_regex,
        local_users=True, with_attach=True)]
    rules: Annotated[Iterable[StrPath], Option(
        "--rules PATH", "more rules: a TOML or Sigma file, or a folder of them",
        policy="rules.files", local_users=True, with_attach=True)]
    probes: Annotated[Iterable[StrPath], Option(
        "--probe FILE.c", "add what this BCC program submits (eBPF only)",
        functools.partial(checks.existing, role="probe"), with_attach=True)]
    agent: Annotated[StrPath | None, Option(
        "--agent NAME", "claude, codex, gemini, or a preset of your own", local_users=True)]
    backend: Annotated[str | None, Option(
        "--backend BACKEND", f"{' or '.join(BACKENDS)} (default: the first)",
        checks.checked_backend, DEFAULT_BACKEND, api="administrator", local_users=True)]
    template: Annotated[str | None, Option(
        "--template NAME", "an image, limits and a policy", api="operator", local_users=True)]
    mounts: Annotated[Iterable[str], Option(
        "--mount SRC[:DST][:ro]", "show one more file or folder", checks.parse_mount,
        policy="files.mounts", api="operator", local_users=True)]
    policy: Annotated[StrPath | None, Option(
        "--policy FILE", "limits, mounts, network and responses", local_users=True)]
    read_only: Annotated[Iterable[str], Option(
        "--read-only PATH", "in the workspace: the sandbox cannot change it",
        policy="files.read_only", local_users=True)]
    hidden: Annotated[Iterable[str], Option(
        "--hide PATH", "in the workspace: the sandbox finds it empty",
        policy="files.hidden", local_users=True)]
    allow_git_hooks: Annotated[bool, Option(
        "--allow-git-hooks", "let it set what git runs on your machine",
        policy="files.allow_git_hooks", local_users=True, with_snapshot=True)]
    diff: Annotated[bool, Option(
        "--no-diff", "keep no copies for diff and restore", local_users=True)]
    lend: Annotated[bool, Option(
        "--no-lend", "no toolchains, caches or repository from outside it", local_users=True)]
    image: Annotated[StrPath | None, Option(
        "--image NAME|PATH", "such as python:3.12-slim; or a root folder or archive",
        checks.checked_image, api="operator", local_users=True)]
    pull: Annotated[str, Option(
        "--pull missing|always|never", "when to ask the image's registry (default: missing)",
        checks.checked_pull, "missing")]
    env: Annotated[Mapping[str, str] | None, Option(
        "--env NAME[=VALUE]", "set a variable, or pass this one on", checks.checked_env,
        api="operator", local_users=True)]
    memory: Annotated[int | str | None, Option(
        "--memory SIZE", "a memory limit, such as 512M", checks.checked_memory,
        policy="limits.memory", api="operator", local_users=True)]
    cpus: Annotated[float | None, Option(
        "--cpus N", "a limit in cores, such as 0.5", checks.checked_cpus,
        policy="limits.cpus", api="operator", local_users=True)]
    pids: Annotated[int | None, Option(
        "--pids N", "processes and threads at once", checks.checked_pids,
        policy="limits.pids", api="operator", local_users=True)]
    disk: Annotated[int | str | None, Option(
        "--disk SIZE", "the workspace's quota, such as 10G", checks.checked_disk,
        policy="limits.disk", api="operator", local_users=True)]
    record: Annotated[str, Option(
        "--record all|none", "none only isolates", checks.checked_record, "all", local_users=True)]
    intake: Annotated[bool, Option(
        "--no-intake", "take no spans or hooks; leaves port 4318 free", local_users=True)]
    allow_broad_mount: Annotated[bool, Option(
        "--allow-broad-mount", "allow / or your home folder as a mount", local_users=True)]
    allow: Annotated[Iterable[str], Option(
        "--allow HOST[:PORT]", "a name, *.name, address or range to let through",
        policy="network.allow", api="administrator", local_users=True, group=_NETWORK)]
    network: Annotated[str | None, Option(
        "--network none|open", "open allows the public internet", local_users=True, group=_NETWORK)]
    inspect: Annotated[Iterable[str], Option(
        "--inspect HOST", "allow it, and read its TLS: URLs and model calls",
        policy="network.inspect", api="administrator", local_users=True, group=_NETWORK)]
    secrets: Annotated[Iterable[str], Option(
        "--secret NAME@HOST", "inspect it, and add $NAME only outside the sandbox",
        policy="network.secrets", local_users=True, group=_NETWORK)]
    sql_literals: Annotated[bool, Option(
        "--sql-literals", "keep the values in recorded database statements",
        policy="network.sql_literals", group=_NETWORK)]


_WORKSPACE: Final = Annotated[StrPath | None, Option(
    "--workspace DIR", "the project (default: .); @NAME is one in the home",
    checks.checked_workspace, ".", api="operator", local_users=True, with_snapshot=True)]
# fmt: on


def _completed(annotation: Any) -> Option:
    option: Option = annotation.__metadata__[0]
    kind = annotation.__origin__
    if kind is bool:
        return option._replace(type=bool, default=option.flag.startswith("--no-"))
    if get_origin(kind) is Iterable:
        return option._replace(type=list[str], default=[])
    if kind == Mapping[str, str] | None:
        return option._replace(type=dict[str, str], default={})
    return option._replace(type=str | None if kind == StrPath | None else kind)


OPTIONS: Final = {
    keyword: _completed(annotation)
    for keyword, annotation in {"workspace": _WORKSPACE, **Options.__annotations__}.items()
}
LIMITS: Final = [name for name, option in OPTIONS.items() if option.policy == f"limits.{name}"]
