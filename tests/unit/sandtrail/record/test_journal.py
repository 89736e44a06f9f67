import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.record import journal
from sandtrail.record.journal import JournalWriter, Kind


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("journal") / "a.journal"
    writer = JournalWriter(path, Kind.EVENTS, [Event("gap", 0)])
    assert journal.is_being_written(path)
    for n in range(3):
        writer.append(Kind.EVENTS, [Event("file.open", n, path=f"/{n}")])
    writer.close()
    assert not journal.is_being_written(path)
    return path.read_bytes(), list(journal.read_entries(path)), path


@given(st.data())
def test_a_changed_or_cut_journal_yields_only_a_true_beginning(written, data):
    content, entries, path = written
    index = data.draw(st.integers(0, len(content) - 1))
    flipped = bytes([content[index] ^ 1 << data.draw(st.integers(0, 7))])
    path.write_bytes(
        content[:index] + data.draw(st.sampled_from([b"", flipped + content[index + 1 :]]))
    )
    read = []
    with contextlib.suppress(SandtrailError):
        read.extend(journal.read_entries(path))
    assert read == [entry for entry in entries if entry.end.offset <= index]


def test_an_entry_cannot_be_removed_from_a_journal(written):
    content, entries, path = written
    path.write_bytes(content[: entries[0].end.offset] + content[entries[1].end.offset :])
    with pytest.raises(journal.JournalDamagedError):
        list(journal.read_entries(path))
