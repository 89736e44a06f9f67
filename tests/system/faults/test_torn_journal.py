import random

import msgspec

from sandtrail.model.events import Event
from sandtrail.model.records import SandboxRecord
from sandtrail.record.journal import JournalWriter, Kind, read_entries
from tests.support import new_name
from tests.system.faults.counting import FILES, Counter


def copy_under_a_new_name(entries, folder):
    """So that one run can be torn in many ways. Returns the file and where its entries end."""
    name, writer, ends = new_name(), None, []
    path = folder / f"{name}.journal"
    for entry in entries:
        if entry.kind == Kind.SANDBOX:
            record = msgspec.json.decode(entry.lines, type=SandboxRecord)
            items = [msgspec.structs.replace(record, id=name, name=name)]
        else:
            items = msgspec.json.Decoder(Event).decode_lines(entry.lines)
        if writer:
            writer.append(entry.kind, items)
        else:
            writer = JournalWriter(path, entry.kind, items)
        ends.append(writer.position.offset)
    writer.close()
    return path, ends


def test_a_real_journal_torn_anywhere_keeps_its_beginning_and_ends_in_a_gap(backend, tmp_path):
    counter, chance, expected = Counter(backend), random.Random(4), {}
    assert counter.finish() == 0
    (record,) = backend.json_lines(
        "sql", f"SELECT id FROM sandboxes WHERE name = '{counter.name}' LIMIT 1"
    )
    journal = backend.home / "journals" / f"{record['id']}.journal"
    entries = list(read_entries(journal, only=[Kind.SANDBOX, Kind.EVENTS]))
    counts = [entry.lines.count(b"\n") * (entry.kind == Kind.EVENTS) for entry in entries]
    assert sum(counts) > FILES
    for kept in range(1, len(entries)):
        for tail in ("none", "part", "zeros"):
            path, ends = copy_under_a_new_name(entries, tmp_path)
            whole, start = path.read_bytes(), ends[kept - 1]
            cut = start if tail == "none" else chance.randrange(start, ends[kept] - 8)
            path.write_bytes(whole[:cut].ljust(len(whole) * (tail == "zeros"), b"\0"))
            path.rename(journal.with_name(path.name))
            expected[path.stem] = [sum(counts[:kept]) + 1] * 4
    query = "SELECT sandbox, [count(), uniqExact(seq), max(seq), maxIf(seq, kind = 'gap')] AS counts FROM events GROUP BY 1"
    stored = {row["sandbox"]: row["counts"] for row in backend.json_lines("sql", query)}
    assert {name: stored.get(name) for name in expected} == expected
