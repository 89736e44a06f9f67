"""What gVisor cannot checkpoint. It is refused first, because a failure ends the sandbox."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode, printable
from sandtrail_probes.state.file_tree import Node
from sandtrail_probes.state.tasks import Task
from sandtrail_runner.host.usage import Meter, own_descendants

_DELETED_MAPPING: Final = re.compile(rb"(?m) (/(?!memfd:|dev/|SYSV)\S.*) \(deleted\)$")


def check_gvisor_can_save(tasks: Iterable[Task], folder: Path) -> None:
    for path in (*_open_and_deleted(tasks), *_mapped_and_deleted()):
        raise SandtrailError(
            f"gVisor cannot save a sandbox that still uses the deleted {printable(path)}; "
            "end the process that does"
        )
    if shutil.disk_usage(folder).free < (Meter(own_descendants).usage().memory or 0):
        raise SandtrailError(f"{folder.parent} has no room for the sandbox's memory; free some")


def _open_and_deleted(tasks: Iterable[Task]) -> Iterator[str]:
    for task in tasks:
        for node in (task.location.cwd, *task.fds.open.values()):
            if isinstance(node, Node) and node.shared:
                on_host = node.host_path()
                if node.is_deleted or (on_host and not os.path.lexists(on_host)):
                    yield node.path


def _mapped_and_deleted() -> Iterator[str]:
    """gVisor maps the host's files on the host too."""
    for pid in own_descendants():
        with contextlib.suppress(OSError):
            yield from map(decode, _DELETED_MAPPING.findall(Path(f"/proc/{pid}/maps").read_bytes()))
