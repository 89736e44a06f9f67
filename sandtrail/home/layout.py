"""The folder that holds all state, and whose it is."""

import contextlib
import os
import pwd
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError, UnreachableError, describe

JOURNAL_SUFFIX: Final = ".journal"
RESTORE_SUFFIX: Final = ".restore"
SYSTEM_HOME: Final = Path("/var/lib/sandtrail")
SYSTEM_CONFIG: Final = Path("/etc/sandtrail/config.toml")
SYSTEM_RUN: Final = Path("/run/sandtrail")
DAEMON_SOCKET: Final = "daemon.sock"
LAUNCH_SOCKET: Final = "launch.sock"
_RESTART_SECONDS: Final = 10


@dataclass(frozen=True)
class Owner:
    """The user whose records these are: under sudo, the one who invoked it."""

    uid: int
    gid: int
    name: str
    folder: Path

    @classmethod
    def current(cls) -> "Owner":
        uid, gid = os.geteuid(), os.getegid()
        folder = os.environ.get("HOME")
        sudo_uid, sudo_gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
        if uid == 0 and sudo_uid.isdecimal() and sudo_gid.isdecimal() and int(sudo_uid):
            uid, gid, folder = int(sudo_uid), int(sudo_gid), None
        try:
            account = pwd.getpwuid(uid)
        except KeyError:
            return cls(uid, gid, str(uid), Path(folder or "/"))
        return cls(uid, gid, account.pw_name, Path(folder or account.pw_dir))

    @property
    def behind_sudo(self) -> bool:
        return os.getuid() != self.uid

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Create files as this user, so that root leaves nothing they cannot read or remove."""
        if os.geteuid() == self.uid:
            yield
            return
        own_gid = os.getegid()
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(own_gid)


class Home:
    """Where each kind of state lies in the home."""

    def __init__(self, path: Path, owner: Owner) -> None:
        self.system: Path | None = None  # the sockets of the service that records in its place
        self.path = path
        self.owner = owner
        self.journals = path / "journals"
        self.span_journals = path / "spans"
        self.live = path / "live"
        self.switches = path / "switches"
        self.cache = path / "cache"
        self.seals = path / "seals"
        self.rules = path / "rules"
        self.templates = path / "templates"
        self.workspaces = path / "workspaces"
        self.workspace_disks = path / "workspace-disks"
        self.empty_folder = self.cache / "empty"  # stands in for a workspace that is yet to be made
        self.snapshots = path / "snapshots"
        self.presets = path / "agents"
        self.contents = path / "contents.sqlite"
        self.database = path / "database"
        self.export_state = path / "export.sqlite"
        self.fleet = path / "fleet.sqlite"
        self.tokens = path / "tokens.sqlite"
        self.dashboard_address = path / "dashboard.url"
        self.usual_config = SYSTEM_CONFIG if path == SYSTEM_HOME else path / "config.toml"
        self.config = self.usual_config  # which, unlike a named one, need not exist
        self.daemon_socket = path / DAEMON_SOCKET
        self.daemon_lock = path / "daemon.lock"
        self.daemon_order = path / "daemon.order"
        self.daemon_log = path / "daemon.log"

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        """The home at `path` or where the environment says, created if it is new."""
        owner = Owner.current()
        chosen = path or os.environ.get("SANDTRAIL_HOME") or _state_folder(owner) / "sandtrail"
        home = cls(Path(chosen).expanduser().resolve(), owner)
        if not path:
            home.config = _named_config() or home.config
            home.system = _system_folder()
        try:
            with owner.acting():
                home._create()
        except OSError as error:
            raise SandtrailError(
                f"cannot use {home.path} as Sandtrail's home ({describe(error)}); "
                f"set SANDTRAIL_HOME to a folder that {owner.name} owns"
            ) from error
        return home

    def _create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.path.stat()
        if status.st_uid != self.owner.uid:
            raise PermissionError("it belongs to another user")
        if status.st_mode & 0o077:
            self.path.chmod(0o700)
        evidence = (self.journals, self.span_journals, self.seals)
        for folder in (*evidence, self.live, self.switches, self.cache):
            folder.mkdir(mode=0o700, exist_ok=True)

    def journal_of(self, sandbox_id: str) -> Path:
        return self.journals / f"{sandbox_id}{JOURNAL_SUFFIX}"

    def switch_of(self, sandbox_id: str) -> Path:
        """A recorder's socket that starts no commands. It is the owner's, even under sudo."""
        return self.switches / sandbox_id

    def undo_of(self, sandbox_id: str) -> Path:
        """The guard's logs that are in no journal yet, and what restores have replaced."""
        return self.path / "undo" / sandbox_id

    def home_of_agent(self, name: str) -> Path:
        return self.path / "agent-homes" / name

    def new_span_journal(self) -> Path:
        return self.span_journals / f"{os.urandom(10).hex()}{JOURNAL_SUFFIX}"

    def last_seal_of(self, sandbox_id: str) -> Path:
        return self.seals / sandbox_id

    def key_of_imported(self, sandbox_id: str) -> Path:
        return self.seals / f"{sandbox_id}.key"

    def fingerprint_key(self) -> bytes:
        """The key that makes a redacted secret recognisable in this home and nowhere else."""
        return self.secret("fingerprint.key")

    def secret(self, name: str) -> bytes:
        if not (self.path / name).exists():
            self.create_once(self.path / name, lambda: os.urandom(32))
        return (self.path / name).read_bytes()

    def create_once(self, path: Path, content: Callable[[], bytes]) -> None:
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        with self.owner.acting(), contextlib.suppress(FileExistsError):
            try:
                draft.touch(mode=0o600)
                draft.write_bytes(content())
                os.link(draft, path)  # unlike a rename, this lets the first of many win
            finally:
                draft.unlink(missing_ok=True)


def _named_config() -> Path | None:
    if not (given := os.environ.get("SANDTRAIL_CONFIG")):
        return None
    path = Path(os.path.expanduser(given)).absolute()
    try:
        path.stat()
    except OSError as error:
        raise SandtrailError(
            f"SANDTRAIL_CONFIG names {path}, which cannot be read ({error.strerror}); "
            "correct it, or unset it"
        ) from error
    return path


def _system_folder() -> Path | None:
    if given := os.environ.get("SANDTRAIL_SYSTEM"):
        return Path(given).absolute()
    is_installed = not os.environ.get("SANDTRAIL_HOME") and (SYSTEM_RUN / DAEMON_SOCKET).exists()
    return SYSTEM_RUN if is_installed else None


def public_socket(system: Path, uid: int, name_or_id: str) -> Path:
    """The socket by which a local user reaches their sandbox's recorder, without the daemon."""
    return system / "sandboxes" / str(uid) / name_or_id


def connect_to_the_system(path: Path, timeout: float | None = None) -> socket.socket:
    deadline = time.monotonic() + _RESTART_SECONDS
    while True:
        try:
            return connect_to(path, timeout)
        except (FileNotFoundError, ConnectionError) as error:
            if time.monotonic() > deadline:
                raise UnreachableError(
                    f"the system's daemon does not answer at {path}; ask its administrator, or "
                    "set SANDTRAIL_HOME to keep records of your own"
                ) from error
            time.sleep(0.05)


def _state_folder(owner: Owner) -> Path:
    configured = os.environ.get("XDG_STATE_HOME", "")
    return Path(configured) if os.path.isabs(configured) else owner.folder / ".local/state"


@contextlib.contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for `path` that fits the 108 bytes of a socket address however deep it lies."""
    if len(os.fsencode(path)) < 100:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen_at(path: Path, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, kind)
    path.unlink(missing_ok=True)
    with socket_address(path) as address:
        listener.bind(address)
    listener.listen(1024)
    return listener


def connect_to(path: Path, timeout: float | None = None) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with socket_address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
