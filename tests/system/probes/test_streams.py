"""One program's execs and mounts: live on the runsc under test, and as a current one sent them."""

import pytest

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck import session
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.execs import UNDECIDED
from sandtrail_probes.seccheck.foreign_decoder import ForeignDecoder
from sandtrail_probes.seccheck.messages import CLASSES, HEADER, TYPE_NUMBERS
from sandtrail_probes.seccheck.pod_decoder import PodDecoder
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from tests.fuzz.inputs import kept_cases
from tests.fuzz.targets import NEXT, launch_the_waiting
from tests.support import require_root, runsc_under_test
from tests.system.probes.streams import make_root, record

CURRENT = "runsc-20260821"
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


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    require_root()
    return make_root(tmp_path_factory.mktemp("streams") / "root")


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


@pytest.mark.parametrize("is_live", [True, False], ids=["live", "current"])
def test_every_exec_has_its_program_and_its_result(root, is_live):
    stream = kept_cases("seccheck")[CURRENT]
    stream = record(runsc_under_test(), root, with_log=True) if is_live else stream
    decoder, events = replay(stream, root)
    assert decoder.take_proof() is None
    assert execs_of(events) == EXECS
    assert readers_of(events) == READERS
    assert gaps_of(events) == []


@pytest.mark.parametrize("is_live", [True, False], ids=["live", "current"])
def test_a_refused_attach_is_not_taken_for_one_that_worked(root, is_live):
    stream = kept_cases("seccheck")[CURRENT]
    _, events = replay(record(runsc_under_test(), root, with_log=True) if is_live else stream, root)
    found = [(event.error, event.flags) for event in events if event.operation == "ptrace"]
    assert found in ([("EPERM", ())], [(None, ("unconfirmed",))])


def test_without_the_files_a_lost_report_is_a_gap():
    """The programs are then as if in /tmp, where the recorder cannot read them."""
    processes = ProcessTable("sandbox")
    decoder = Decoder(processes, FileTree(None, lambda path: None))
    for name in ("one", "orphan", "script"):
        decoder.resolver.tree.add(decoder.resolver.folder_at("/bin"), name)
    log, *packets = kept_cases("seccheck")[CURRENT].split(NEXT)
    decoder.log.feed(log)
    decoder.decode(packets)
    assert gaps_of(processes.take_events()) == [UNDECIDED] * 3


def test_a_read_through_a_cloned_mount_is_unresolved(root):
    _, events = replay(kept_cases("seccheck")[CURRENT], root)
    operations = [(e.operation, e.error) for e in events if e.kind == "process.privilege"]
    assert operations[1:] == [("unshare", None), ("open_tree", None)]
    (read,) = [e for e in events if e.kind == "file.open" and e.path.endswith("text")]
    assert (read.error, read.flags) == (None, ("unresolved",))


@pytest.mark.parametrize("is_live", [True, False], ids=["live", "current"])
def test_listen_takes_no_failed_exec_for_a_command(root, is_live):
    stream = kept_cases("pod")[CURRENT]
    events = replay_pod(record(runsc_under_test(), root, with_log=False) if is_live else stream)
    found = [exec_ for exec_ in execs_of(events) if not exec_[1].startswith("odd")]
    right = [exec_ for exec_ in EXECS if not exec_[1].startswith("odd")]
    # Only a program that is looked for from a descriptor is opened before the call returns.
    unexplained = [(p, word, e if word == "folder" else e and "UNKNOWN") for p, word, e in right]
    assert (found, gaps_of(events)) in [(right, []), (unexplained, [UNDECIDED] * 3)]
    assert readers_of(events) == READERS


@pytest.mark.parametrize(
    ("left_out", "step"),
    [(b"/.sandtrail/init", "a second exec"), (b".sandtrail-proof", "an open")],
)
def test_the_proof_notices_a_missing_report(root, left_out, step):
    log, *packets = kept_cases("seccheck")[CURRENT].split(NEXT)
    decoder, _ = replay(NEXT.join([log, *(p for p in packets if left_out not in p)]), root)
    assert step in decoder.take_proof()


def test_a_call_that_no_table_knows_is_traced_and_is_a_gap():
    wanted = session.trace_session("s", implemented=[0, 449, 452, 600])["trace_session"]
    names = {point["name"] for point in wanted["points"]}
    watched = [n for n in (0, 449, 452, 600) if f"syscall/sysno/{n}/exit" in names]
    assert watched == [452, 600]

    processes = ProcessTable("sandbox")
    decoder = Decoder(processes, FileTree(None, lambda path: None))
    for error in (38, 0):
        raw = CLASSES["Raw"](number=600, context={"tid": 1}, exit={"errno": error, "result": 3})
        decoder.decode([HEADER.pack(HEADER.size, TYPE_NUMBERS["Raw"], 0) + raw.SerializeToString()])
    assert gaps_of(processes.take_events()) == ["gVisor does not report what system call 600 does"]
