"""Settings: the home's config.toml, overridden by the environment."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.errors import SandtrailError, describe

VERSION: Final = 1
OTLP_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
MAX_CONFIG_BYTES: Final = 1024 * 1024
_VARIABLES: Final = ("url", "token", "runsc", "firecracker", "guest")


class Config(msgspec.Struct, kw_only=True):
    version: int = VERSION
    url: str | None = None
    token: str | None = None
    runsc: str | None = None
    firecracker: str | None = None
    guest: str | None = None  # the folder that `sandtrail guest` builds in
    redact: list[str] = []
    store_prompts: bool = True
    store_output: bool = True
    relay_spans: bool = False
    export_events: bool = False
    allow_host_stack: bool = True
    otlp: dict[str, str] = {}  # the OTEL_EXPORTER_OTLP_* variables, without that prefix

    @property
    def exports(self) -> bool:
        return "ENDPOINT" in self.otlp or "TRACES_ENDPOINT" in self.otlp

    def daemon_digest(self) -> str:
        """Stands for the settings that a daemon reads once, as it starts."""
        switches = [self.store_prompts, self.relay_spans, self.export_events]
        settings = msgspec.json.encode([sorted(self.otlp.items()), self.redact, switches])
        return hashlib.sha256(settings).hexdigest()


def load_config(path: Path) -> Config:
    settings = _read(path) if path.exists() else {}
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
    for pattern in config.redact:
        check_pattern(pattern, f"{path}: redact")
    return config


def check_pattern(pattern: str, source: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise SandtrailError(f"{source}: {pattern!r} is no regular expression: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    import tomllib  # most homes have no file, and start-up time counts

    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise SandtrailError(f"{path} is larger than 1 MiB; is it the right file?")
        encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        table = tomllib.loads(re.sub(r"\r\n?", "\n", raw.decode(encoding)))
    except OSError as error:
        raise SandtrailError(f"cannot read the configuration: {describe(error)}") from error
    except UnicodeDecodeError as error:
        raise SandtrailError(f"{path} is not UTF-8; save it in that encoding") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SandtrailError(f"{path} is not valid TOML: {error}") from error
    settings = {key.lower(): value for key, value in table.items()}
    if len(settings) < len(table):
        raise SandtrailError(f"{path} has one setting twice, in different case; remove one")
    for key in settings.keys() - set(Config.__struct_fields__):
        known = ", ".join(Config.__struct_fields__)
        raise SandtrailError(f"{path}: unknown setting {key!r}; the settings are {known}")
    return settings
