"""A row is its sender's: no other can take its place by using its id."""

from sandtrail import Finding
from sandtrail.record.journal import Kind
from tests.support import Journal


def test_a_finding_with_anothers_id_does_not_replace_it(alone):
    for name, severity in (("victim", "critical"), ("forger", "info")):
        journal = Journal(alone, name).add(1 + 100 * (name == "forger"))
        finding = Finding(
            id="0123456789ab", rule="r", severity=severity, message=name, time_ns=1, sandbox=name,
            sandbox_id=name,
        )  # fmt: skip
        journal.writer.append(Kind.FINDINGS, [finding])
        journal.finish()
        alone("ls")
    assert [f["message"] for f in alone.json_lines("findings")] == ["victim", "forger"]
