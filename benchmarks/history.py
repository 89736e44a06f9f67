"""Fills a home with copies of real recordings, as journals that the daemon then loads."""

import os
import random
import re
import string
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.measuring import LONGEST_WORKLOAD_SECONDS, SYSTEM_PYTHON, WORKLOADS
from sandtrail import CallRecord, Event, Sandbox, SandboxRecord, SpanRecord
from sandtrail.home.layout import Home
from sandtrail.record.journal import JournalWriter, Kind, read_entries
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import default_rules

BATCH = 4096
NANOSECONDS_AN_EVENT = 100_000
# What differs from one real run to the next: the names of Git's objects, and of temporary files.
CHANCE = re.compile(
    r"(?:(?<=/objects/../)[0-9a-f]+|(?<=tmp_obj_)\w+|(?<=/sed)\w{6}|(?<=pyc\.)\d+)$"
)


def recorded(home: Home, workload: str) -> list[Event]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(folder, home=home.path, diff=False) as box,
    ):
        box.run([*SYSTEM_PYTHON, "-c", WORKLOADS, workload], timeout=LONGEST_WORKLOAD_SECONDS)
    entries = read_entries(home.journal_of(box.id), only=[Kind.EVENTS])
    return [event for entry in entries for event in entry.events()]


def renamed(events: list[Event], folders: list[str]) -> Iterator[tuple[str, list[Event]]]:
    """The recording of `coding` as if it had been made again in each of these folders."""
    fields = ("path", "target", "via", "cwd")
    named = [{f: name for f in fields if (name := getattr(event, f))} for event in events]
    fixed = {name: CHANCE.sub("", name) for names in named for name in names.values()}
    kinds = (string.digits, "abcdef", string.ascii_lowercase[6:] + string.ascii_uppercase)
    for folder in folders:
        shuffled = "".join("".join(random.sample(kind, len(kind))) for kind in kinds)
        table = str.maketrans("".join(kinds), shuffled)
        new = {
            name: start.replace("/repo", f"/{folder}", 1) + name[len(start) :].translate(table)
            for name, start in fixed.items()
        }
        yield (
            folder,
            [
                msgspec.structs.replace(event, **{f: new[name] for f, name in names.items()})
                for event, names in zip(events, named, strict=True)
            ],
        )


def write_trace(home: Home, name: str, calls: list[list[Event]], *, ago: float = 0) -> str:
    """One sandbox, with a model call and a tool call for each list. Returns the trace's id."""
    clock = time.time_ns() - int(ago * 1e9) - sum(map(len, calls)) * NANOSECONDS_AN_EVENT
    trace_id = os.urandom(16).hex()
    sandbox = SandboxRecord(
        id=os.urandom(10).hex(), name=name, host="copy", user="copy", started_ns=clock,
        backend="gvisor",
    )  # fmt: skip
    journal = JournalWriter(home.journal_of(sandbox.id), Kind.SANDBOX, [sandbox])
    engine = Engine(default_rules(), sandbox)
    for events in calls:
        call = CallRecord(
            id=os.urandom(8).hex(), sandbox_id=sandbox.id, argv=["sh", "job.sh"], exit_code=0,
            trace_id=trace_id, span_id=os.urandom(8).hex(), trace_given=True, started_ns=clock,
            ended_ns=clock + len(events) * NANOSECONDS_AN_EVENT, after_seq=sandbox.events,
            last_seq=sandbox.events + len(events),
        )  # fmt: skip
        copies = list(_copies(events, call))
        for event in copies[:1000]:  # enough for some findings
            engine.see(event)
        for start in range(0, len(copies), BATCH):
            journal.append(Kind.EVENTS, copies[start : start + BATCH])
        journal.append(Kind.CALL, [call])
        journal.append(Kind.SPANS, _spans_of(call))
        sandbox.events, clock = call.last_seq, call.ended_ns or 0
    if findings := engine.take_changed():
        journal.append(Kind.FINDINGS, findings)
    sandbox.state, sandbox.ended_ns = "finished", clock
    journal.append(Kind.SANDBOX, [sandbox])
    journal.close()
    return trace_id


def _copies(events: list[Event], call: CallRecord) -> Iterator[Event]:
    for number, event in enumerate(events):
        yield msgspec.structs.replace(
            event,
            seq=call.after_seq + number + 1,
            time_ns=call.started_ns + number * NANOSECONDS_AN_EVENT,
            call=call.id,
            trace_id=call.trace_id,
            span_id=call.span_id,
            process=event.process and call.id[:8] + event.process[8:],
            parent=event.parent and call.id[:8] + event.parent[8:],
        )


def _spans_of(call: CallRecord) -> list[SpanRecord]:
    tool = SpanRecord(
        trace_id=call.trace_id, span_id=call.span_id, parent_id=None, name="shell", role="tool",
        tool="shell", input='{"command": "sh job.sh"}', started_ns=call.started_ns,
        ended_ns=call.ended_ns, sandbox_id=call.sandbox_id,
    )  # fmt: skip
    model = msgspec.structs.replace(
        tool, span_id=os.urandom(8).hex(), role="model", tool=None, model="copy",
        input="Run the job again", started_ns=call.started_ns - 1, ended_ns=call.started_ns,
    )  # fmt: skip
    return [model, tool]


def fill(path: Path, stored: int, in_the_trace: int) -> str:
    """Returns the large trace: half of it is one call of `storm`, with each name distinct."""
    home = Home.open(path)
    coding, storm = recorded(home, "coding"), recorded(home, "storm")
    flood = [
        msgspec.structs.replace(event, path=event.path and f"{event.path}.{lap}")
        for lap in range(in_the_trace // len(storm) + 1)
        for event in storm
    ][: in_the_trace // 2]
    jobs = [coding] * (in_the_trace // 2 // len(coding) + 1)
    for number in range((stored - in_the_trace) // (10 * len(coding)) + 1):
        write_trace(home, f"job-{number}", [coding] * 10, ago=number)
    return write_trace(home, "large", [flood, *jobs])
