"""Settings: the home's config.toml, overridden by the environment."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Final, Literal

import msgspec

from sandtrail.model.errors import SandtrailError

VERSION: Final = 1
OTLP_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
_VARIABLES: Final = (
    "url", "token", "runsc", "firecracker", "guest", "webhook", "dashboard_url", "clickhouse_url",
    "clickhouse_cluster", "feed", "feed_authorization", "hub", "hub_token", "host_name",
    "identity_header", "expose_url",
)  # fmt: skip
_NOT_THE_DAEMONS: Final = (
    "url", "token", "runsc", "firecracker", "guest", "store_output", "allow_host_stack", "policy",
    "undo_size", "store_screenshots",
)  # fmt: skip
_WILDCARD_URL: Final = r"https?://\*(\.[A-Za-z0-9-]+)+(:\d{1,5})?/?"
Severity = Literal["info", "low", "medium", "high", "critical"]


class Config(msgspec.Struct, kw_only=True):
    """The settings of a home and its daemon. The manual's reference describes each."""

    version: int = VERSION
    url: str | None = None
    token: str | None = None
    dashboard_url: str | None = None  # as colleagues reach it
    expose_url: str | None = None  # such as https://*.example.com, which leads to the API's port
    runsc: str | None = None
    firecracker: str | None = None
    guest: str | None = None  # the folder that `sandtrail guest` builds in
    redact: list[str] = []
    store_prompts: bool = True
    store_output: bool = True
    store_screenshots: bool = True
    relay_spans: bool = False
    export_events: bool = False
    allow_host_stack: bool = True
    mountable: list[str] = []  # folders that callers of the API may mount
    e2b_public_ports: bool = False  # as on E2B, where a sandbox's id is enough to reach them
    max_sandboxes: Annotated[int, msgspec.Meta(ge=1)] = 32
    webhook: str | None = None
    webhook_severity: Severity = "medium"
    otlp: dict[str, str] = {}  # the OTEL_EXPORTER_OTLP_* variables, without that prefix
    clickhouse_url: str | None = None
    clickhouse_cluster: str | None = None  # makes the tables replicated
    keep_days: Annotated[float, msgspec.Meta(gt=0)] | None = None
    keep_size: str | int | None = None
    undo_size: str | int = "10G"  # the most that one sandbox saves of what it destroys
    feed: str | None = None  # a folder or a URL
    feed_authorization: str | None = None  # the header's value
    feed_kinds: list[str] = []
    feed_noise: bool = False
    feed_severity: Severity = "info"
    feed_file_size: str | int = "64M"
    feed_files: Annotated[int, msgspec.Meta(ge=0)] = 0  # how many to keep; 0 is all
    host_name: str | None = None
    hub: str | None = None
    hub_token: str | None = None
    hub_certificate: str | None = None  # of a private authority
    silence_seconds: Annotated[float, msgspec.Meta(ge=1)] = 120  # at a hub
    identity_header: str = "X-Forwarded-User"
    roles: dict[str, Literal["user", "viewer", "operator", "administrator"]] = {}  # for that header
    policy: dict[str, Any] | None = None  # in system mode

    @property
    def host(self) -> str:
        return self.host_name or os.uname().nodename

    @property
    def exports(self) -> bool:
        return "ENDPOINT" in self.otlp or "TRACES_ENDPOINT" in self.otlp

    @property
    def sends_records(self) -> bool:
        """Whether a daemon is needed before anyone asks a question."""
        return bool(self.exports or self.webhook or self.hub or self.feed)

    def daemon_digest(self) -> str:
        """A hash of the settings that a daemon reads once, as it starts."""
        own = {k: v for k, v in msgspec.structs.asdict(self).items() if k not in _NOT_THE_DAEMONS}
        return hashlib.sha256(msgspec.json.encode(own, order="sorted")).hexdigest()


def load_config(path: Path) -> Config:
    settings: dict[str, Any] = {}
    if path.exists() or path.is_symlink():  # most homes have no file, and start-up time counts
        from sandtrail.home.settings_file import SettingsFile

        file = SettingsFile(path)
        settings = file.keys_of(file.table, Config.__struct_fields__)
    for key in _VARIABLES:
        if value := os.environ.get(f"SANDTRAIL_{key.upper()}"):
            settings[key] = value
    try:
        config = msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise SandtrailError(f"{path}: {error}") from error
    if config.version != VERSION:
        raise SandtrailError(f"{path} has format version {config.version}; upgrade Sandtrail")
    variables = {k: v for k, v in os.environ.items() if k.startswith(OTLP_PREFIX) and v}
    config.otlp = {
        k.upper().removeprefix(OTLP_PREFIX): v for k, v in (config.otlp | variables).items()
    }
    for name, url in (("the webhook", config.webhook), ("dashboard_url", config.dashboard_url)):
        if url and not url.startswith(("http://", "https://")):
            raise SandtrailError(f"{name} must be a URL that starts with http:// or https://")
    if config.expose_url and not re.fullmatch(_WILDCARD_URL, config.expose_url):
        raise SandtrailError("expose_url must be like https://*.sandboxes.example.com:8700")
    for pattern in config.redact:
        check_pattern(pattern, f"{path}: redact")
    _check_named_files(config)
    return config


def _check_named_files(config: Config) -> None:
    """Only the daemon opens these, and in the background, where a mistake would go unseen."""
    named = {"hub_certificate": config.hub and config.hub_certificate}
    for key, value in config.otlp.items() if config.exports else ():
        if key.endswith(("CERTIFICATE", "CLIENT_KEY")):
            named[OTLP_PREFIX + key] = value
    for name, file in named.items():
        try:
            os.stat(os.path.join("/", file or ""))  # which is the daemon's working directory
        except PermissionError:
            pass  # the daemon may be another user
        except (OSError, ValueError) as error:
            raise SandtrailError(
                f"{name} names {file}, which is not there; give a file's absolute path"
            ) from error


def check_pattern(pattern: str, source: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise SandtrailError(f"{source}: {pattern!r} is no regular expression: {error}") from error
