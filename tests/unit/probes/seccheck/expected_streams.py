"""What the reports of tests/system/probes/streams.c must decode to, from any runsc."""

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.execs import UNDECIDED
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from tests.unit.probes.builders import NEXT, launch_the_waiting

EXECS = [
    ("/bin/one", "again", None),
    ("/bin/two", "second", None),
    ("/usr/bin/one", "search", "ENOENT"),
    ("/bin/one", "search", None),
    ("/bin/closed", "fail", "EACCES"),
    ("/bin/text", "fail", "ENOEXEC"),
    ("/bin/empty", "fail", "ENOEXEC"),
    ("/bin/orphan", "fail", "ENOENT"),
    ("/bin/loop", "fail", "ELOOP"),
    ("/bin/one/below", "fail", "ENOTDIR"),
    ("/bin/orphan", "odd-env", "ENOENT"),
    ("/bin/script", "odd-env", None),
    ("/bin/one", "thread", None),
    ("/bin/one", "odd-thread", None),
    ("/bin/two", "descriptor", None),
    ("/bin/gone", "folder", "ENOENT"),
    ("/bin/two", "folder", None),
    ("memfd:payload", "memory", None),
    ("/bin/missing", "mounts", "ENOENT"),
]
READERS = ["/bin/one", "/bin/two", "/bin/one", "/bin/script", "/bin/one", "/bin/one"]
READERS += ["/bin/two", "/bin/two", "memfd:payload"]


def replay(stream, root):
    processes = ProcessTable("sandbox")
    decoder = Decoder(processes, FileTree(root and str(root), host_files.inspect))
    log, *packets = stream.split(NEXT)
    decoder.log.feed(log)
    for packet in packets:
        decoder.decode([packet])
        launch_the_waiting(processes)
    decoder.finish()
    return decoder, processes.take_events()


def replay_pod(stream):
    processes = ProcessTable("sandbox")
    PodDecoder(lambda container: ForeignDecoder(processes)).decode(stream.split(NEXT))
    return processes.take_events()[2:]  # after the gaps for what this mode never sees


def execs_of(events):
    return [(e.path, e.argv[1], e.error) for e in events if e.kind == "process.exec" and e.argv[1:]]


def readers_of(events):
    return [e.exe for e in events if (e.kind, e.path) == ("file.open", "/bin/empty")]


def gaps_of(events):
    return [event.reason for event in events if event.kind == "gap"]


def check_every_exec(stream, root):
    decoder, events = replay(stream, root)
    assert decoder.take_proof() is None
    assert execs_of(events) == EXECS
    assert readers_of(events) == READERS
    assert gaps_of(events) == []


def check_the_refused_attach(stream, root):
    _, events = replay(stream, root)
    found = [(event.error, event.flags) for event in events if event.operation == "ptrace"]
    assert found in ([("EPERM", ())], [(None, ("unconfirmed",))])


def check_every_exec_of_a_pod(stream):
    events = replay_pod(stream)
    found = [exec_ for exec_ in execs_of(events) if not exec_[1].startswith("odd")]
    right = [exec_ for exec_ in EXECS if not exec_[1].startswith("odd")]
    # Only a program that is looked for from a descriptor is opened before the call returns.
    unexplained = [(p, word, e if word == "folder" else e and "UNKNOWN") for p, word, e in right]
    assert (found, gaps_of(events)) in [(right, []), (unexplained, [UNDECIDED] * 3)]
    assert readers_of(events) == READERS


def add_the_programs_that_fail(root):
    texts = {"closed": "", "empty": "", "text": "words", "orphan": "#!/bin/gone\n"}
    for name, text in (texts | {"script": "#!/bin/two\n"}).items():
        (root / "bin" / name).write_text(text)
        (root / "bin" / name).chmod(0o644 if name == "closed" else 0o755)
    (root / "bin/loop").symlink_to("loop")
    return root
