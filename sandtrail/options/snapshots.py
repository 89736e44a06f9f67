"""A snapshot's folder in the home, and the options that restore it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.text import has_undecodable_bytes
from sandtrail.options.checks import NAME, StrPath, check_name, checked_labels
from sandtrail.options.resolving import named_workspace
from sandtrail.options.sandbox import SandboxOptions

VERSION: Final = 1
MANIFEST: Final = "snapshot.json"
OPTIONS: Final = "options.msgpack"


class Snapshot(msgspec.Struct, kw_only=True):
    version: int = VERSION
    name: str
    created_ns: int
    sandbox: str
    sandbox_id: str
    events: int  # in that sandbox's record until then
    backend: str
    labels: dict[str, str]
    bytes: int


def load_snapshot(home: Home, name: str) -> Snapshot:
    try:
        if NAME.fullmatch(name):
            text = (home.snapshots / name / MANIFEST).read_bytes()
            if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
                raise SandtrailError(f"the snapshot {name} has format {version}; upgrade Sandtrail")
            return msgspec.json.decode(text, type=Snapshot)
    except FileNotFoundError:
        pass
    except PermissionError as error:
        raise SandtrailError(f"the snapshot {name} was taken with sudo; use sudo again") from error
    except msgspec.DecodeError as error:
        raise damaged(name) from error
    raise NotFoundError(f"no snapshot is called {name!r}; `sandtrail snapshots` lists them")


class _Versioned(msgspec.Struct):
    version: int


def damaged(name: str) -> SandtrailError:
    return SandtrailError(f"the snapshot {name} is damaged; `sandtrail snapshots --remove {name}`")


def snapshot_names(home: Home) -> list[str]:
    return sorted(path.name for path in home.snapshots.glob("*") if NAME.fullmatch(path.name))


def remove_snapshot(home: Home, name: str) -> None:
    if name not in snapshot_names(home):
        load_snapshot(home, name)
    shutil.rmtree(home.snapshots / name)


def original_options(home: Home, snapshot: str) -> SandboxOptions:
    load_snapshot(home, snapshot)
    try:
        saved = (home.snapshots / snapshot / OPTIONS).read_bytes()
        return msgspec.msgpack.decode(saved, type=SandboxOptions)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise damaged(snapshot) from error


def restoring_options(
    home: Home,
    snapshot: str,
    workspace: StrPath | None,
    name: str | None,
    labels: Mapping[str, str],
) -> SandboxOptions:
    """Without a workspace, the snapshot's is unpacked into one that ends with the sandbox."""
    options = original_options(home, snapshot)
    check_name(name)
    options.snapshot, options.name, options.parent = snapshot, name, None
    options.labels = checked_labels({**options.labels, **labels})
    if project := options.project:
        project.notes = []
        for loan in project.loans:  # a copy must not move the branches of the original
            loan.close()
    options.workspace = "" if workspace is None else _empty_workspace(home, workspace)
    return options


def _empty_workspace(home: Home, given: StrPath) -> str:
    is_named = isinstance(given, str) and given.startswith("@")
    folder = named_workspace(home, str(given)[1:]) if is_named else Path(given).expanduser()
    real = os.path.realpath(folder)
    if has_undecodable_bytes(real):
        raise SandtrailError("the path of the workspace is not UTF-8; choose another")
    if os.path.exists(real) and (not os.path.isdir(real) or os.listdir(real)):
        raise SandtrailError(
            f"the snapshot's files would go into {real}, which is not empty; give a new folder"
        )
    return real
