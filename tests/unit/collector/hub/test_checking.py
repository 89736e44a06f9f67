"""What a hub takes of a journal, without a network."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.model.records import ActionRecord, CallRecord, SandboxRecord
from sandtrail.record.journal import JournalWriter, Kind, Position
from sandtrail.record.seals import Signer
from sandtrail_collector.hub.checking import Progress, checked
from sandtrail_collector.hub.messages import Part

ID, OTHER = "a" * 20, "b" * 20


@pytest.fixture(scope="module")
def part_with(tmp_path_factory):
    """A part that its host has really signed, and the hub's progress before it."""
    home = Home.open(tmp_path_factory.mktemp("home"))
    signer, path = Signer(home), home.journal_of(ID)

    def build(*entries, sealed=True):
        record = SandboxRecord(
            id=ID, name="n", host="One", user="u", started_ns=1, backend="gvisor"
        )
        writer = JournalWriter(path, Kind.SANDBOX, [record])
        for kind, item in entries:
            writer.append(kind, [item])
        if sealed:
            writer.append(
                Kind.SEAL, [signer.seal(b"journal", writer.position.link, is_final=False)]
            )
        writer.close()
        start = Position().offset
        return Part(ID, True, start, path.read_bytes()[start:], True, False), Progress(
            "one", signer.public_key
        )

    return build


def test_only_a_hosts_own_rows_in_their_order_are_taken(part_with):
    assert checked(*part_with((Kind.EVENTS, Event("gap", 1, seq=1)))).events == 1
    assert checked(*part_with((Kind.ACTIONS, ActionRecord(1, "u", "operator", "deny", ID, ""))))
    call = CallRecord(
        id="c", sandbox_id=OTHER, argv=[], trace_id="", span_id="", trace_given=False, started_ns=1
    )
    for entry, words in [
        ((Kind.EVENTS, Event("gap", 1, seq=2)), "not numbered"),
        ((Kind.EVENTS, Event("gap", 1, seq=1, sandbox_id=OTHER)), "the field 'sandbox_id'"),
        (
            (Kind.EVENTS, msgspec.Raw(b'{"kind":"gap","time_ns":1,"seq":9,"seq":1}')),
            "not written as",
        ),
        ((Kind.EVENTS, msgspec.Raw(b'{"kind":1}')), "malformed"),
        ((Kind.EVENTS, Event("gap", -1, seq=1)), "impossible time"),
        ((Kind.CALL, call), "another sandbox"),
        ((Kind.ACTIONS, ActionRecord(1, "u", "operator", "deny", OTHER, "")), "own approvals"),
        ((Kind.ACTIONS, ActionRecord(1, "u", "operator", "release", ID, "")), "own approvals"),
        ((Kind.TRIAGE, call), "holds no triage"),
    ]:
        with pytest.raises(SandtrailError, match=words):
            checked(*part_with(entry))
    with pytest.raises(SandtrailError, match="does not end in a seal"):
        checked(*part_with(sealed=False))


@given(st.data())
def test_any_changed_or_cut_byte_is_refused(part_with, data):
    part, progress = part_with((Kind.EVENTS, Event("gap", 1, seq=1)))
    whole = part.entries
    place = int(data.draw(st.floats(0.001, 0.999)) * len(whole)) or 1
    changed = (
        whole[:place] + bytes([whole[place] ^ data.draw(st.integers(1, 255))]) + whole[place + 1 :]
    )
    for part.entries in (changed, whole[:place]):
        with pytest.raises(SandtrailError):
            checked(part, progress)
