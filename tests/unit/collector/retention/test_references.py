from sandtrail.home.layout import Home
from sandtrail.model.findings import Triage
from sandtrail.model.records import ActionRecord, CallRecord
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail_collector.retention.references import ReferenceReader


def test_a_growing_span_journal_refers_to_more_and_more(tmp_path):
    home, hold = Home.open(tmp_path), ActionRecord(1, "u", "operator", "hold", "box", "")
    writer = JournalWriter(path := home.new_span_journal(), Kind.ACTIONS, [hold])
    reader = ReferenceReader(home)
    assert reader.of_all()[path.name].is_upkeep
    writer.append(Kind.TRIAGE, [Triage("finding", "open", None, "u", 2)])
    writer.close()
    found = reader.of_all()[path.name]
    assert (found.subjects, found.hold_actions) == ({"box", "finding"}, [hold])
    assert found.is_known and not found.is_upkeep


def test_a_call_keeps_its_screenshot_but_not_what_its_output_names(tmp_path):
    home = Home.open(tmp_path)
    call = CallRecord(
        id="c", sandbox_id="box", argv=[], trace_id="t", span_id="s", trace_given=False,
        started_ns=1, screenshot="ab" * 32, stdout="cd" * 32,
    )  # fmt: skip
    JournalWriter(home.journal_of("box"), Kind.CALL, [call]).close()
    assert ReferenceReader(home).of_all()["box"].digests == {b"\xab" * 32}
