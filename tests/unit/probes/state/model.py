"""A file model with one task, which is told of syscalls as a decoder would tell it."""

import os

from sandtrail.model.text import encode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Descriptors, Location, Mounts, Task
from sandtrail_probes.syscalls.files import file_handlers
from sandtrail_probes.syscalls.finished import FinishedSyscall
from tests.unit.probes.builders import SYSCALLS, launched, packet


class Model:
    def __init__(self, root=None):
        self.link_may_be_unseen = False
        self.processes = ProcessTable("sandbox")
        self.tree = FileTree(root and str(root), host_files.inspect)
        self.decoder = Decoder(self.processes, self.tree)
        self.processes.by_pid.clear()  # there is no init here
        self.processes._born = 0
        location = Location(self.tree.root, Mounts())
        self.task = Task(2, launched(self.processes), location, Descriptors())
        self.decoder.resume({2: self.task})
        self.resolver = self.decoder.resolver
        self.resolver.link_may_be_unseen = lambda: self.link_may_be_unseen

    def syscall(self, name, *arguments, error=0):
        """Text stands for a path, and a number for itself. Returns the latest event."""
        values = [0 if isinstance(a, str) else a for a in arguments] + [0] * 5
        texts = [a if isinstance(a, str) else "" for a in arguments]
        spec = SYSCALLS[name][1]
        file_handlers(self.processes)[name](
            FinishedSyscall(spec, self.task, 1, tuple(values), 0, error, self.resolver, texts)
        )
        return self.processes.events[-1]

    def open(self, path, flags=os.O_RDONLY, *, fd=3, at=AT_FDCWD, error=0):
        fields = {"fd": at, "name": encode(path), "flags": flags, "context": {"tid": 2, "time": 1}}
        self.decoder.decode([packet("Open", exit={"result": fd, "errno": error}, **fields)])
        return self.processes.events[-1]

    def touch(self, path):
        return self.open(path, os.O_CREAT | os.O_WRONLY)

    def mkdir(self, path):
        return self.syscall("mkdirat", AT_FDCWD, path)

    def symlink(self, text, path):
        return self.syscall("symlinkat", text, AT_FDCWD, path)

    def rename(self, old, new, flags=0, error=0):
        return self.syscall("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags, error=error)

    def unlink(self, path):
        return self.syscall("unlinkat", AT_FDCWD, path, 0)

    def chdir(self, path):
        self.syscall("chdir", path)

    def place(self, path, *, follow=True):
        """Where it leads, without changing the model."""
        start = self.resolver.start_of(self.task, AT_FDCWD)
        return self.resolver.resolve(self.task, start, path, follow=follow, succeeded=False)
