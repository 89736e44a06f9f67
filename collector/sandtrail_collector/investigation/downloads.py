"""A record as a report or a signed bundle. Each function returns chunks and their total size."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final

from sandtrail.evidence import bundle, verification
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Triage
from sandtrail.record import journal, seals
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail_collector.investigation.report import report
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.query.scope import Scope

_CHUNK_BYTES: Final = 1024 * 1024


def report_of(queries: Queries, scope: Scope) -> tuple[Iterator[bytes], int]:
    account = queries.account(scope)
    behind = {
        (event.sandbox_id, event.seq): event
        for finding in account.findings
        for event in queries.events_by_seq(finding.sandbox_id, finding.events)
    }
    page = report(account, behind).encode()
    return iter([page]), len(page)


def bundle_of(home: Home, queries: Queries, scope: Scope) -> tuple[Iterator[bytes], int]:
    members = {f"journals/{s.id}.journal": home.journal_of(s.id) for s in scope.sandboxes}
    for sandbox in scope.sandboxes:
        _, is_intact, details = verification.check_journal(home, sandbox, None)
        if not is_intact and "crashed" not in details:
            raise SandtrailError(f"{sandbox.name} cannot be signed, because {details}")
    findings = queries.findings(scope)
    triage = [
        Triage(f.id, f.status, f.status_reason, f.status_by or "", f.time_ns)
        for f in findings
        if f.status != "open"
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, home.new_span_journal().name)
        extra = JournalWriter(path, Kind.FINDINGS, findings)
        for batch in journal.span_batches(
            [s for s in queries.spans(scope, whole=True) if not s.sandbox_id]
        ):
            extra.append(Kind.SPANS, batch)
        extra.append(Kind.TRIAGE, triage)
        extra.close()
        members[f"spans/{path.name}"] = path
        file = Path(folder, "bundle").open("w+b")  # noqa: SIM115
        bundle.write_bundle(file, scope.ref, members, seals.Signer(home))
    return _chunks(file), file.tell()


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
