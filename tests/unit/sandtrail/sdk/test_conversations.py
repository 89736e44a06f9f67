import pytest

from sandtrail import SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.control import STDOUT, Message
from sandtrail.protocol.frames import Frame, FrameReader
from sandtrail.sdk import file_operations as files
from sandtrail.sdk import process_requests as processes
from sandtrail.sdk.conversation import PortOpening, for_the_deadline
from sandtrail.sdk.exchange import Cell, Run


def version_of(conversation):
    frame = FrameReader().feed(conversation.outgoing)[0]
    control.parse_request(frame)
    return frame.subject


def test_an_older_recorder_is_sent_all_that_it_knows_and_nothing_that_it_would_ignore():
    old = [
        Run("id", {"env": {"A": "b"}, "cwd": "/", "timeout": 1}), Cell("1", {}),
        files.to_read("a", {}), files.to_write("a", "b", {}),
    ]  # fmt: skip
    new = [
        Run("id", {"user": 0}), Run("id", {"operation": ["x"]}), Cell("1", {"language": "javascript"}),
        Cell("1", {"env": {"A": "b"}}), Cell("1", {"cwd": "/"}), Cell("#" * 200_000, {}),
        files.to_read("a", {"user": "ann"}), files.to_list(".", 1, {}), files.Stream("read", "a", {}),
        processes.to_start("id", {}), PortOpening(80, None), for_the_deadline(),
    ]  # fmt: skip
    assert ({*map(version_of, old)}, {*map(version_of, new)}) == ({1}, {2})


@pytest.mark.parametrize(
    "line", [b"create\t../x\n", b"create\t%2Fetc\n", b"made\tx\n", b"x" * 70_000]
)
def test_a_name_from_the_sandbox_cannot_lead_out_of_its_folder(line):
    with pytest.raises(SandtrailError, match="garbled"):
        files.Watching("a", False, {}).receive(Frame(Message.DATA, STDOUT, line).pack())


def test_the_answer_about_a_port_is_read_without_the_servers_first_bytes():
    opening, stream = PortOpening(80, None), Frame(Message.ACK).pack() + b"220 ready"
    opening.receive(stream[:5])
    assert stream[5 + opening.read_bytes :] == b"220 ready"
