"""Checks single values that a user gives, with errors that name the cure."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Final

import msgspec

from sandtrail.home.config import check_pattern
from sandtrail.model.backends import BACKENDS
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, is_within
from sandtrail.model.text import encode, has_undecodable_bytes

MIN_MEMORY_BYTES: Final = 64 * 2**20
MIN_DISK_BYTES: Final = 16 * 2**20
MAX_COMMAND_BYTES: Final = 3 * 2**19  # Linux takes 2 MiB, with the environment
_MAX_ENV_BYTES: Final = 2**20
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


def checked_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise SandtrailError(f"no back end {backend!r}; choose {' or '.join(BACKENDS)}")
    return backend


def checked_workspace(workspace: StrPath) -> str:
    if not os.path.isdir(folder := existing(workspace, "workspace")):
        raise SandtrailError(f"the workspace {folder} is not a folder; use --mount for a file")
    return folder


def checked_image(image: StrPath) -> str:
    """An absolute path, or else a name."""
    from sandtrail.options.images.names import ImageName, is_a_path  # start-up time counts

    if not isinstance(image, str) or is_a_path(image):
        return existing(image, "image")
    return str(ImageName.parse(image))


def checked_pull(pull: str) -> str:
    if pull not in ("missing", "always", "never"):
        raise SandtrailError(f"--pull takes missing, always or never, not {pull!r}")
    return pull


def checked_record(record: str) -> str:
    if record not in ("all", "none"):
        raise SandtrailError(f"--record takes all or none, not {record!r}")
    return record


def checked_cpus(cpus: float) -> float:
    if not 0.01 <= cpus <= 4096:
        raise SandtrailError(f"--cpus must be between 0.01 and 4096, not {cpus}")
    return cpus


def checked_pids(pids: int) -> int:
    if not 1 <= pids <= 4_000_000:
        raise SandtrailError(f"--pids must be between 1 and 4000000, not {pids}")
    return pids


def checked_regex(pattern: str) -> str:
    check_pattern(pattern, "--redact")
    return pattern


def check_name(name: str | None) -> str | None:
    if name is not None and not NAME.fullmatch(name):
        raise SandtrailError(
            f"{name!r} cannot be a name: use up to 63 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit"
        )
    return name


def checked_env(env: Mapping[str, str]) -> dict[bytes, bytes]:
    for name, value in env.items():
        if not isinstance(value, str):
            raise SandtrailError(f"the value of {name} must be a string, not {value!r}")
        if not name or "=" in name or "\0" in name + value:
            raise SandtrailError(f"{name!r} cannot be set: no '=' in a name, and no NUL at all")
    if sum(len(encode(name + value)) for name, value in env.items()) > _MAX_ENV_BYTES:
        raise SandtrailError("the environment holds up to 1 MiB; pass data in a file")
    return {encode(name): encode(value) for name, value in env.items()}


def checked_command(argv: Iterable[StrPath]) -> list[bytes]:
    command = [encode(os.fspath(argument)) for argument in argv]
    if not command or not command[0]:
        raise SandtrailError("give a command to run, after --")
    is_a_script = len(command) == 3 and command[1] == b"-c" and _SHELL.fullmatch(command[0])
    size = len(command[2]) if is_a_script else sum(map(len, command)) + len(command)
    if size > MAX_COMMAND_BYTES or b"\0" in b"".join(command):
        raise SandtrailError("a command holds up to 1.5 MiB and no NUL; pass data through stdin")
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
    source = existing(parts[0], "mount source")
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


def existing(path: StrPath, role: str) -> str:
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


def check_own_labels(labels: Mapping[str, str]) -> None:
    """For a caller who is not the home's owner, and must not pose as another."""
    if any(key.startswith("sandtrail.") for key in labels):
        raise SandtrailError("labels that start with `sandtrail.` are Sandtrail's own")


def parse_size(size: int | str, option: str) -> int:
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise SandtrailError(f"{option} takes a size such as 512M or 2G, not {size!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def checked_disk(disk: int | str) -> int:
    if not MIN_DISK_BYTES <= (size := parse_size(disk, "--disk")) <= 2**43:
        raise SandtrailError(f"--disk {disk} is out of range; give from 16M to 8T")
    return size


def checked_memory(memory: int | str) -> int:
    if not MIN_MEMORY_BYTES <= (size := parse_size(memory, "--memory")) < 2**60:
        raise SandtrailError(f"--memory {memory} is out of range; a sandbox needs 64M or more")
    return size
