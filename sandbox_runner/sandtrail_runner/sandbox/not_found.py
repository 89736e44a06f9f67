"""Says why a command was not found, where that is because of what the sandbox lacks."""

import os
import re
import stat
from typing import Final

from sandtrail.model.events import WORKSPACE
from sandtrail.model.project import Project
from sandtrail.model.text import decode, printable
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import Place, Resolver, Start
from sandtrail_probes.state.processes import Process
from sandtrail_probes.state.tasks import Descriptors, Location, Mounts, Task
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.host.rights import acting_as
from sandtrail_runner.rootfs.layout import mount_in_model

# What the init, dash, bash and env say.
_SHELL_ERROR: Final = re.compile(
    r"(?:^|: )['\u2018]?([^\s:'\u2018\u2019]{1,4096})['\u2019]?: "
    r"(?:(?:command )?not found(?: in the sandbox)?"
    r"|cannot execute: required file not found|No such file or directory"
    r"|\S+: bad interpreter: No such file or directory)\s*\Z"
)
_SCRIPT: Final = re.compile(rb"#![ \t]*([^ \t\n]+)")
_LOADER: Final = re.compile(rb"(?s)\x7fELF.*?\0(/[!-~]*/ld-[!-~]+)\0")
_MAX_INTERPRETERS: Final = 4


def explain_not_found(launch: Launch, said: bytes, cwd: str, search_path: str) -> str | None:
    """`said` is the end of the output of a command that exited with 127."""
    if not (found := _SHELL_ERROR.search(decode(said).rstrip().rpartition("\n")[2])):
        return None
    if launch.options.capabilities.works_on_copies:  # its files are not the host's
        return None
    name, view = found[1], _View(launch, cwd)
    folders = search_path.split(":")
    candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in folders]
    path = next((path for path in candidates if view.find(path, follow=False).node), None)
    why = view.what_is_missing(path) if path else _why_it_is_not_there(launch, name)
    return why and printable(f"{name} {why}")


def _why_it_is_not_there(launch: Launch, name: str) -> str | None:
    options, project = launch.options, launch.options.project or Project()
    if "/" in name or project.is_withheld:
        return None
    with acting_as(options.caller):
        folders = (*project.search_path, *project.unlent_path)
        folder = next((f for f in folders if os.path.isfile(f"{f}/{name}")), None)
    if folder and not folder.startswith("/usr/"):
        return f"is in {folder}, which is not lent; add --mount {folder}:ro, and run it by its path"
    if name in ("pip", "pip3") and not options.image:
        return "is not installed on this machine; `apt install python3-pip`"
    return None


class _View:
    """The sandbox's files as they are on the host now. Links are followed as inside."""

    def __init__(self, launch: Launch, cwd: str) -> None:
        self._options = launch.options
        tree = FileTree(str(launch.layout.root), host_files.inspect)
        self._resolver = Resolver(tree, {}, lambda: False, garbles=False)
        mount_in_model(self._resolver, launch.layout)
        self._nobody = Task(0, Process("", 0), Location(None, Mounts()), Descriptors())
        self._start: Start | None = None
        place = self.find(cwd, follow=True)
        self._start = Start(place.node, place.by_alias)

    def find(self, path: str, *, follow: bool) -> Place:
        return self._resolver.resolve(
            self._nobody, self._start, path, follow=follow, succeeded=False
        )

    def what_is_missing(self, path: str) -> str | None:
        for step in range(_MAX_INTERPRETERS):
            place = self.find(path, follow=True)
            if not place.node:
                relation = "needs the interpreter" if step else "links to"
                return self._lacking(place.path or path, relation)
            head = self._head(place)
            if not (named := _SCRIPT.match(head) or _LOADER.match(head)):
                return None
            if (path := decode(named[1])).endswith("\r"):
                return "has Windows line endings, which spoil its #! line; convert it with dos2unix"
        return None

    def _lacking(self, path: str, relation: str) -> str:
        prefix = path.rpartition("/bin/")[0] or os.path.dirname(path)
        if path.startswith(f"{WORKSPACE}/"):
            cure = "make it again"
        elif self._options.image:
            cure = "add it to the image"
        elif path.startswith(("/usr/", "/lib")):
            cure = "install it on this machine"
        elif not prefix.strip("/"):
            cure = "correct that path"
        else:
            cure = f"if this machine has it, add --mount {prefix}:ro"
        return f"{relation} {path}, which is not in the sandbox; {cure}"

    @staticmethod
    def _head(place: Place) -> bytes:
        """A file's first bytes, or nothing if the sandbox has meanwhile put a link on the way."""
        if not (folder := place.folder and place.folder.host_path()):
            return b""
        path = f"{folder}/{place.name}"
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError:
            return b""
        try:
            is_that_file = os.readlink(f"/proc/self/fd/{fd}") == path
            mode = os.fstat(fd).st_mode
            is_a_program = stat.S_ISREG(mode) and mode & 0o111
            return os.read(fd, 4096) if is_that_file and is_a_program else b""
        finally:
            os.close(fd)
