"""One program's execs and mounts, as a runsc of August 2026 reported them."""

import pytest

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck import session
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.execs import UNDECIDED
from sandtrail_probes.seccheck.messages import HEADER, TYPE_NUMBERS
from sandtrail_probes.state.file_tree import FileTree
from tests.unit.probes.builders import CLASSES, NEXT, recorded
from tests.unit.probes.seccheck import expected_streams as expected
from tests.unit.probes.seccheck.expected_streams import gaps_of, replay

STREAM = recorded("seccheck", "runsc-20260821")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The decoder reads only a program's first bytes."""
    root = tmp_path_factory.mktemp("root")
    for name in ("bin/one", "bin/two", ".sandtrail/init", ".sandtrail/preinit"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"\x7fELF")
    return expected.add_the_programs_that_fail(root)


def test_every_exec_has_its_program_and_its_result(root):
    expected.check_every_exec(STREAM, root)


def test_a_refused_attach_is_not_taken_for_one_that_worked(root):
    expected.check_the_refused_attach(STREAM, root)


def test_listen_takes_no_failed_exec_for_a_command():
    expected.check_every_exec_of_a_pod(recorded("pod", "runsc-20260821"))


def test_without_the_files_a_lost_report_is_a_gap():
    """The programs are then as if in /tmp, where the recorder cannot read them."""
    processes = ProcessTable("sandbox")
    decoder = Decoder(processes, FileTree(None, lambda path: None))
    for name in ("one", "orphan", "script"):
        decoder.resolver.tree.add(decoder.resolver.folder_at("/bin"), name)
    log, *packets = STREAM.split(NEXT)
    decoder.log.feed(log)
    decoder.decode(packets)
    assert gaps_of(processes.take_events()) == [UNDECIDED] * 3


def test_a_read_through_a_cloned_mount_is_unresolved(root):
    _, events = replay(STREAM, root)
    operations = [(e.operation, e.error) for e in events if e.kind == "process.privilege"]
    assert operations[1:] == [("unshare", None), ("open_tree", None)]
    (read,) = [e for e in events if e.kind == "file.open" and e.path.endswith("text")]
    assert (read.error, read.flags) == (None, ("unresolved",))


@pytest.mark.parametrize(
    ("left_out", "step"),
    [(b"/.sandtrail/init", "a second exec"), (b".sandtrail-proof", "an open")],
)
def test_the_proof_notices_a_missing_report(root, left_out, step):
    log, *packets = STREAM.split(NEXT)
    decoder, _ = replay(NEXT.join([log, *(p for p in packets if left_out not in p)]), root)
    assert step in decoder.take_proof()


def test_a_syscall_that_no_table_knows_is_traced_and_is_a_gap():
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
