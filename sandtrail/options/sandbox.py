"""What a user can ask of a sandbox, checked before anything starts."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Final

import msgspec

from sandtrail.home.config import check_pattern
from sandtrail.model.agent import Agent
from sandtrail.model.backends import BACKENDS, Capabilities
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.project import Project
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import encode, has_undecodable_bytes
from sandtrail.options.network import NetworkOptions, checked_network
from sandtrail.options.protected import Pattern, protected_in

MIN_MEMORY_BYTES: Final = 64 * 2**20
MAX_COMMAND_BYTES: Final = 2**20
_MAX_ARGUMENT_BYTES: Final = 128 * 1024 - 1
_SHELL: Final = re.compile(rb"(?:.*/)?(?:ba|da)?sh")
# Cut between words if it can, so that a secret is redacted whole, and else between characters.
_PIECE: Final = re.compile(
    rb"(?s).{1,131071}\Z|.{65536,131070}\s|.{1,131071}(?![\x80-\xbf])|.{131071}"
)
DEFAULT_IDLE_SECONDS: Final = 3600.0
MAX_LABELS: Final = 64
MAX_LABEL_CHARS: Final = 1024
MAX_SECONDS: Final = 365 * 24 * 3600
NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_SIZE: Final = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])i?)?b?", re.IGNORECASE)
RESERVED_FOLDERS: Final = ("/proc", "/sys", "/dev", "/.sandtrail")

StrPath = str | os.PathLike[str]


class Mount(msgspec.Struct, frozen=True):
    source: str
    destination: str
    read_only: bool = False


class Children(msgspec.Struct, frozen=True):
    count: int = 0  # at once, in all generations together
    depth: int = 1


class Caller(msgspec.Struct, frozen=True):
    """In system mode, the local user whom a sandbox is for."""

    uid: int
    gid: int
    groups: list[int]
    name: str
    folder: str


class SandboxOptions(msgspec.Struct, kw_only=True):
    workspace: str
    backend: str
    name: str | None
    labels: dict[str, str]
    mounts: list[Mount]
    image: str | None
    env: dict[bytes, bytes]
    memory: int | None
    cpus: float | None
    pids: int | None
    recorded: bool
    redact: list[str]
    allow_broad_mount: bool
    intake: bool
    probes: list[str]
    network: NetworkOptions | None = None
    policy: str | None = None
    rules: RuleSet = msgspec.field(default_factory=RuleSet)
    read_only: list[str] = []  # paths on the host, in the workspace
    hidden: list[str] = []
    patterns: list[Pattern] = []  # of both kinds, for what is not there yet too
    is_guarded: bool = False  # not in a snapshot from when mounts protected those paths
    allow_git_hooks: bool = False
    keeps_changes: bool = True
    agent: Agent | None = None
    policy_digest: str | None = None
    children: Children = Children()
    parent: str | None = None
    caller: Caller | None = None
    snapshot: str | None = None  # the name of the one to restore
    project: Project | None = None  # if the caller is on this machine

    @property
    def capabilities(self) -> Capabilities:
        return BACKENDS[self.backend]

    @property
    def has_the_hosts_root(self) -> bool:
        return not (self.image or self.capabilities.has_own_root)

    @property
    def hides(self) -> bool:
        return bool(self.hidden) or any(pattern.hides for pattern in self.patterns)

    @property
    def needs_the_guard(self) -> bool:
        protects = self.read_only or self.hidden or self.patterns or not self.allow_git_hooks
        return bool(self.keeps_changes or protects)


def checked_options(
    *,
    workspace: StrPath = ".",
    backend: str = "gvisor",
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    mounts: Iterable[str] = (),
    image: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    memory: int | str | None = None,
    cpus: float | None = None,
    pids: int | None = None,
    record: str = "all",
    redact: Iterable[str] = (),
    allow_broad_mount: bool = False,
    allow_git_hooks: bool = False,
    intake: bool = True,
    probes: Iterable[StrPath] = (),
    network: str | None = None,
    allow: Iterable[str] = (),
    inspect: Iterable[str] = (),
    secrets: Iterable[str] = (),
    read_only: Iterable[str] = (),
    hidden: Iterable[str] = (),
    diff: bool = True,
) -> SandboxOptions:
    if backend not in BACKENDS:
        raise SandtrailError(f"no back end {backend!r}; choose {' or '.join(BACKENDS)}")
    check_name(name)
    if record not in ("all", "none"):
        raise SandtrailError(f"--record takes all or none, not {record!r}")
    memory, cpus, pids = checked_limits(memory, cpus, pids)
    patterns = listed(redact)
    for pattern in patterns:
        check_pattern(pattern, "--redact")
    folder = _existing(workspace, "workspace")
    if not os.path.isdir(folder):
        raise SandtrailError(f"the workspace {folder} is not a folder; use --mount for a file")
    closed = protected_in(
        folder, listed(read_only), hides=False, is_for_a_guest=backend == "firecracker"
    )
    unseen = protected_in(
        folder, listed(hidden), hides=True, is_for_a_guest=backend == "firecracker"
    )
    return SandboxOptions(
        workspace=folder,
        backend=backend,
        name=name,
        labels=checked_labels(labels or {}),
        mounts=[parse_mount(mount) for mount in listed(mounts)],
        image=None if image is None else _existing(image, "image"),
        env=checked_env(env or {}),
        memory=memory,
        cpus=cpus,
        pids=pids,
        recorded=record == "all",
        redact=patterns,
        allow_broad_mount=allow_broad_mount,
        probes=checked_probes(probes, backend if record == "all" else "--record none"),
        read_only=closed.paths,
        hidden=unseen.paths,
        patterns=closed.patterns + unseen.patterns,
        is_guarded=True,
        allow_git_hooks=allow_git_hooks,
        keeps_changes=diff and record == "all",
        intake=intake and record == "all",
        network=checked_network(network, *map(listed, (allow, inspect, secrets)), env=env or {}),
    )


def checked_limits(
    memory: int | str | None, cpus: float | None, pids: int | None
) -> tuple[int | None, float | None, int | None]:
    if cpus is not None and not 0.01 <= cpus <= 4096:
        raise SandtrailError(f"--cpus must be between 0.01 and 4096, not {cpus}")
    if pids is not None and not 1 <= pids <= 4_000_000:
        raise SandtrailError(f"--pids must be between 1 and 4000000, not {pids}")
    return None if memory is None else _checked_memory(memory), cpus, pids


def check_name(name: str | None) -> None:
    if name is not None and not NAME.fullmatch(name):
        raise SandtrailError(
            f"{name!r} cannot be a name: use up to 63 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit"
        )


def checked_probes(probes: Iterable[StrPath], backend: str) -> list[str]:
    files = [_existing(probe, "probe") for probe in listed(probes)]
    if files and backend == "--record none":
        raise SandtrailError("--probe adds to a record, so it cannot go with --record none")
    if files and backend != "bubblewrap":
        raise SandtrailError(
            f"under {backend} a --probe would see only the runtime, not the commands; "
            "use --backend bubblewrap, or `sandtrail attach`"
        )
    return files


def checked_env(env: Mapping[str, str]) -> dict[bytes, bytes]:
    for name, value in env.items():
        if not isinstance(value, str):
            raise SandtrailError(f"the value of {name} must be a string, not {value!r}")
        if not name or "=" in name or "\0" in name + value:
            raise SandtrailError(f"{name!r} cannot be set: no '=' in a name, and no NUL at all")
    if sum(len(encode(name + value)) for name, value in env.items()) > MAX_COMMAND_BYTES:
        raise SandtrailError("the environment holds up to 1 MiB; pass data in a file")
    return {encode(name): encode(value) for name, value in env.items()}


def checked_command(argv: Iterable[StrPath]) -> list[bytes]:
    command = [encode(os.fspath(argument)) for argument in argv]
    if not command or not command[0]:
        raise SandtrailError("give a command to run, after --")
    is_a_script = len(command) == 3 and command[1] == b"-c" and _SHELL.fullmatch(command[0])
    size = len(command[2]) if is_a_script else sum(map(len, command)) + len(command)
    if size > MAX_COMMAND_BYTES or b"\0" in b"".join(command):
        raise SandtrailError("a command holds up to 1 MiB and no NUL; pass data through stdin")
    if max(map(len, command)) <= _MAX_ARGUMENT_BYTES:
        return command
    if not is_a_script:
        raise SandtrailError("Linux takes up to 128 KiB in one argument; pass data through stdin")
    # The shell joins the pieces again, and forgets them before it runs the script.
    pieces = _PIECE.findall(command[2])
    joined = "".join(f"${{{number}}}" for number in range(1, len(pieces) + 1))
    return [*command[:2], f'eval "set --;{joined}"'.encode(), command[0], *pieces]


def checked_seconds(seconds: float | None, option: str) -> float | None:
    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= MAX_SECONDS):
        raise SandtrailError(f"{option} takes seconds above 0, up to a year, not {seconds}")
    return seconds


def parse_mount(text: str) -> Mount:
    parts = text.split(":")
    access = parts.pop().lower() if len(parts) > 1 and parts[-1].lower() in ("ro", "rw") else "rw"
    if len(parts) > 2 or not all(parts):
        raise SandtrailError(f"--mount takes SRC[:DST][:ro], not {text!r}")
    source = _existing(parts[0], "mount source")
    destination = parts[1] if len(parts) == 2 else os.path.abspath(os.path.expanduser(parts[0]))
    return Mount(source, checked_destination(destination, f"--mount {text}"), access == "ro")


def checked_destination(destination: str, option: str) -> str:
    if not destination.startswith("/") or has_undecodable_bytes(destination):
        raise SandtrailError(f"{option}: the destination must be an absolute UTF-8 path")
    destination = "/" + os.path.normpath(destination).lstrip("/")
    if destination in ("/", WORKSPACE) or any(
        is_within(destination, folder) for folder in RESERVED_FOLDERS
    ):
        raise SandtrailError(f"{option}: {destination} is taken; give another destination")
    return destination


def listed(values: Iterable[StrPath]) -> list[str]:
    """A lone string is one value, not a list of its characters."""
    return [os.fspath(v) for v in ([values] if isinstance(values, str | os.PathLike) else values)]


def _existing(path: StrPath, role: str) -> str:
    if not os.fspath(path):
        raise SandtrailError(f"the {role} is empty; give a path")
    try:
        real = os.path.realpath(os.path.expanduser(path), strict=True)
    except OSError as error:
        raise SandtrailError(f"cannot use {os.fspath(path)} as {role}: {error.strerror}") from error
    if has_undecodable_bytes(real):
        raise SandtrailError(f"the path of the {role} is not UTF-8; rename it")
    return real


def checked_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise SandtrailError(f"a sandbox takes up to {MAX_LABELS} labels")
    for key, value in labels.items():
        if not key or len(key + value) > MAX_LABEL_CHARS or has_undecodable_bytes(key + value):
            raise SandtrailError(f"a label needs a key, and up to {MAX_LABEL_CHARS} characters")
    return dict(labels)


def parse_size(size: int | str, option: str) -> int:
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise SandtrailError(f"{option} takes a size such as 512M or 2G, not {size!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def _checked_memory(memory: int | str) -> int:
    if not MIN_MEMORY_BYTES <= (size := parse_size(memory, "--memory")) < 2**60:
        raise SandtrailError(f"--memory {memory} is out of range; a sandbox needs 64M or more")
    return size
