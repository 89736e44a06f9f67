"""Turns E2B's request for a sandbox into one of ours."""

import asyncio
from typing import Annotated, Any, Final

import msgspec
from starlette.requests import Request

from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.events import HOME_IN_SANDBOX
from sandtrail.model.project import Project
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.options.templates import DEFAULT, template_files
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b.calls import HOME, USER, trace_of
from sandtrail_collector.e2b.registry import Entry
from sandtrail_collector.e2b.sandboxes import DEFAULT_SECONDS, Reached, Sandboxes
from sandtrail_collector.e2b.wire import unsupported
from sandtrail_collector.sandboxes.types import Create

MAX_SECONDS: Final = 30 * 86400
PAUSED_SECONDS: Final = 86400  # a paused sandbox holds its memory, and one of max_sandboxes
Seconds = Annotated[int, msgspec.Meta(ge=0, le=MAX_SECONDS)]
_USUAL_TEMPLATES: Final = ("base", "code-interpreter-v1")  # what the SDKs ask for by default
_ALL_TRAFFIC: Final = "0.0.0.0/0"
_ENV: Final = {
    "HOME": HOME,
    "USER": USER,
    "LOGNAME": USER,
    "E2B_SANDBOX": "true",
    # The home is the workspace, and caches are no changes that anyone wants to read of.
    "XDG_CACHE_HOME": f"{HOME_IN_SANDBOX}/.cache",
    "MPLCONFIGDIR": f"{HOME_IN_SANDBOX}/.cache/matplotlib",
    "NPM_CONFIG_CACHE": f"{HOME_IN_SANDBOX}/.npm",
}


class _Switch(msgspec.Struct):
    enabled: bool = False


class NewSandbox(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A field that we do not know may be a restriction, so it is refused."""

    template: str = msgspec.field(name="templateID", default=DEFAULT)
    timeout: Seconds = DEFAULT_SECONDS
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    cpu_count: int | None = None
    memory_mb: int | None = msgspec.field(name="memoryMB", default=None)
    allow_internet_access: bool = msgspec.field(name="allow_internet_access", default=True)
    network: dict[str, Any] = {}
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: _Switch = msgspec.field(default_factory=_Switch)
    paused_retention_seconds: Seconds | None = None
    secure: bool = True  # every sandbox is
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


async def create(
    daemon: Daemon, sandboxes: Sandboxes, request: Request, caller: Identity, asked: NewSandbox
) -> Reached:
    _refuse_what_we_lack(asked)
    env = dict(asked.env_vars or {})
    traceparent = trace_of(request, env)
    template = template_named(asked.template, daemon.services.home)
    wanted = Create(
        template=template,
        labels=asked.metadata or {},
        env=_ENV | env,
        cpus=asked.cpu_count,
        memory=asked.memory_mb and asked.memory_mb * 2**20,
        idle_timeout=None,
    )

    def adjust(options: SandboxOptions) -> None:
        options.account, options.project = USER, Project(host_path=HOME)
        options.has_one_trace = True
        if not asked.allow_internet_access or asked.network.get("denyOut"):
            options.network = None

    launch = daemon.launcher.launch
    handle = await asyncio.to_thread(launch, wanted, caller, detached=True, adjust=adjust)
    entry = Entry(
        id=handle.start().id,
        owner=caller.name,
        template=asked.template,
        metadata=asked.metadata or {},
        traceparent=traceparent,
        request_key=request.headers.get("idempotency-key"),
        is_public=asked.network.get("allowPublicTraffic"),
        pauses_at_timeout=asked.auto_pause,
        resumes_on_use=asked.auto_resume.enabled,
        paused_seconds=asked.paused_retention_seconds or PAUSED_SECONDS,
    )
    sandbox = Reached(entry, caller, handle)
    try:
        daemon.audit(caller, "create", entry.id, template)
        await sandboxes.set_timeout(sandbox, asked.timeout)
    except BaseException:
        await asyncio.shield(sandbox.box.stop())
        raise
    return sandbox


def template_named(name: str, home: Home) -> str:
    return DEFAULT if name in _USUAL_TEMPLATES and name not in template_files(home) else name


def _refuse_what_we_lack(asked: NewSandbox) -> None:
    if asked.mcp is not None:
        raise unsupported("E2B's MCP gateway")
    if asked.iam:
        raise unsupported("iam", "use `secrets` in the template's policy")
    if asked.volume_mounts:
        raise unsupported("volumes", "use `mounts` in the template's policy")
    if not asked.auto_pause_memory:
        raise unsupported("a pause that drops the memory")
    for name, value in asked.network.items():
        is_known = (name, value) == ("denyOut", [_ALL_TRAFFIC]) or (
            name == "allowPublicTraffic" and isinstance(value, bool)
        )
        if value and not is_known:
            raise unsupported(f"network.{name[:40]}", "set the network in the template's policy")
