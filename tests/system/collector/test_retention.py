"""keep_days, keep_size and holds, against the real daemon."""

import contextlib
import os
import re
import time

from sandtrail.home.layout import Home
from sandtrail.model.findings import Finding
from sandtrail.model.records import ActionRecord, SpanRecord
from sandtrail.record.contents import Contents
from sandtrail.record.journal import JournalWriter, Kind, mark_of_arrival
from sandtrail.sdk.client import Client
from tests.support import Journal, assert_one_clear_line, new_trace, stored


def old_spans(sandtrail, trace_id):
    path = Home.open(sandtrail.home).new_span_journal()
    span = SpanRecord(trace_id=trace_id, span_id="1" * 16, parent_id=None, name="n", started_ns=1, ended_ns=2)  # fmt: skip
    JournalWriter(path, Kind.SPANS, [span]).close()
    os.utime(path, (1, 1))
    return path


def test_by_age_sparing_what_is_held_running_or_tied_to_a_kept_record(alone):
    Home.open(alone.home).config.write_text("keep_days = 1")
    now, (gone_trace, long_trace) = time.time_ns(), (new_trace()[0], new_trace()[0])
    Journal(alone, "old").add(3, trace_id=gone_trace).finish()
    Journal(alone, "new").add(3).finish(now)
    Journal(alone, "old-in-trace").add(3, trace_id=long_trace).finish()
    Journal(alone, "new-in-trace").add(3, trace_id=long_trace).finish(now)
    Journal(alone, "parent", children=["held"]).add(3).finish()
    Journal(alone, "held", parent="parent").add(3).finish()
    mark_of_arrival(Journal(alone, "arriving").add(3).finish().path).touch()
    running = Journal(alone, "running").add(3)
    gone_spans, kept_spans = old_spans(alone, gone_trace), old_spans(alone, long_trace)
    (seal := alone.home / "seals" / "old").touch()
    assert alone("hold", "held", "--reason", "case 7").returncode == 0
    everything = stored(alone)

    (preview,) = alone.json_lines("prune", "--dry-run")
    assert stored(alone) == everything and gone_spans.exists()
    (pruned,) = alone.json_lines("prune")
    assert pruned["removed"] == preview["removed"]
    assert [gone["id"] for gone in pruned["removed"]] == ["old", gone_spans.name]
    assert pruned["spared"] == {
        "parent": "on hold",
        "held": "on hold",
        "arriving": "being written",
        "running": "running",
    }
    assert not (seal.exists() or gone_spans.exists()) and kept_spans.exists()
    client = Client(home=alone.home)
    for is_reindexed in (False, True):
        assert not is_reindexed or alone("reindex").returncode == 0
        assert stored(alone).keys() == everything.keys() - {"old"}
        assert client.sql("SELECT trace_id FROM spans") == [{"trace_id": long_trace}]
        actions = client.sql("SELECT subject FROM actions WHERE action = 'prune' ORDER BY time")
        assert [action["subject"] for action in actions] == ["old", gone_spans.name]
        (hold,) = alone.json_lines("hold")
        assert (hold["subject"], hold["reason"]) == ("held", "case 7") and hold["user"]
    assert_one_clear_line(alone("show", gone_trace), 2, "no sandbox")

    assert alone("hold", "held", "--release").returncode == 0
    assert_one_clear_line(alone("hold", "held", "--release"), 2, "not on hold")
    running.finish()
    assert "removed 3 journals" in alone("prune").stderr
    assert stored(alone).keys() == {"new", "old-in-trace", "new-in-trace", "arriving"}


def test_by_size_the_oldest_goes_with_its_contents(alone, tmp_path):
    (tmp_path / "second").mkdir()
    old = alone.shell("head -c 3000000 /dev/urandom > big")
    new = alone.but(workspace=tmp_path / "second").shell("echo kept > small")
    assert "neither" in alone("prune").stderr
    Home.open(alone.home).config.write_text('keep_size = "1M"')
    assert_one_clear_line(alone("prune"), 2, "sandtrail down")
    alone("down")
    assert (alone.home / "contents.sqlite").stat().st_size > 3_000_000
    (pruned,) = alone.json_lines("prune")
    assert [(j["name"], j["limit"]) for j in pruned["removed"]] == [(old.name, "keep_size")]
    assert pruned["bytes_freed"] > 3_000_000 and not pruned["is_over_size"]
    assert (alone.home / "contents.sqlite").stat().st_size < 100_000
    assert "+kept" in alone("diff", new.name).stdout
    assert alone("verify", new.name).returncode == 0


def test_by_size_the_evidence_of_an_open_high_finding_stays_and_that_is_said(alone):
    Home.open(alone.home).config.write_text("keep_size = 1\nkeep_days = 1")
    now = time.time_ns()
    for name, severity, ended_ns in [
        ("high", "high", now), ("critical", "critical", now), ("medium", "medium", now),
        ("old", "high", 2),
    ]:  # fmt: skip
        journal = Journal(alone, name, repository="shop").add(3)
        # As earlier releases stored one: without its origin.
        finding = Finding(id=f"f-{name}", rule="r", severity=severity, message="m", time_ns=1, sandbox=name, sandbox_id=name)  # fmt: skip
        journal.writer.append(Kind.FINDINGS, [finding])
        journal.finish(ended_ns)
    origins = {(f["host"], f["user"], f["repository"]) for f in alone.json_lines("findings")}
    assert origins == {("h", "u", "shop")}
    said = alone("prune").stderr
    assert stored(alone).keys() == {"high", "critical"}
    client = Client(home=alone.home)
    for words in (
        said,
        client.describe().warnings["retention"],
        (alone.home / "daemon.log").read_text(),
    ):
        assert "over keep_size" in words and "kept for open high findings" in words
    with client._http.request("GET", "/metrics") as answer:
        assert re.search(r"\nsandtrail_kept_for_findings_bytes [1-9]", answer.read().decode())
    client.triage("f-high", "acknowledged", None)
    client.prune(dry_run=False)
    assert stored(alone).keys() == {"critical"}


def test_what_a_restore_replaced_stays_as_long_as_its_record(alone):
    (alone.workspace / "f").write_text("first")
    run = alone.shell("echo its > f")
    (alone.workspace / "f").write_text("the user's")
    alone("restore", run.name, "--yes", "--force")
    for limit, status in (("keep_days = 99", 0), ("keep_size = 1", 2)):
        alone("down")
        (alone.home / "config.toml").write_text(limit)
        alone("prune")
        assert alone("restore", run.name, "--undo", "--yes").returncode == status
        assert (alone.workspace / "f").read_text() == "the user's"
    assert os.listdir(alone.home / "undo") == []
    with contextlib.closing(Contents(Home.open(alone.home))) as contents:
        assert contents.sizes() == {}


def test_a_pruning_that_a_crash_cut_short_is_finished_first(alone):
    Journal(alone, "parent", children=["child"]).add(3).finish()
    child = Journal(alone, "child", parent="parent").add(3).finish()
    Journal(alone, "kept").add(3).finish()
    assert len(stored(alone)) == 3
    alone("down")
    actions = [ActionRecord(n, "u", "administrator", "prune", name, "") for n, name in enumerate(["parent", "child"])]  # fmt: skip
    JournalWriter(alone.home / "pruning.journal", Kind.ACTIONS, actions).close()
    child.path.unlink()
    assert_one_clear_line(alone("show", "parent"), 2, "no sandbox")
    assert stored(alone) == {"kept": [3] * 3}
    assert os.listdir(alone.home / "journals") == ["kept.journal"]
    assert len(alone.json_lines("sql", "SELECT * FROM actions WHERE action = 'prune'")) == 2
