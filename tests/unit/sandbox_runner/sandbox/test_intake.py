"""Hooks with large results."""

import json
from types import SimpleNamespace

import pytest

from sandtrail.model.records import CUT_MARK, MAX_SHOWN_BYTES
from sandtrail.protocol.frames import CHUNK_BYTES, Frame
from sandtrail.record.redaction import Redactor
from sandtrail.spans.hooks import MAX_HOOK_BYTES
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_runner.host.loop import Loop
from sandtrail_runner.sandbox.intake import Intake
from sandtrail_runner.sandbox.parts import Parts
from tests.fuzz.targets import new_call


def recorded(after, *, sent=None, stated=None):
    """The span that a tool's two hooks leave, if only `sent` bytes of the second arrive."""
    processes, spans = ProcessTable("sandbox"), {}
    processes.adopt(2, housekeeping=True)
    processes.launch(2, new_call(), 0)
    launch = SimpleNamespace(loop=Loop(), processes=processes, sandbox_id="s")
    launch.config = SimpleNamespace(store_prompts=True)
    peer = SimpleNamespace(catch_up=lambda: None, send=lambda frame: None)
    peer.write_spans = lambda new: spans.update({span.span_id: span for span in new})
    intake = Intake(Parts(launch, peer, peer, peer, Redactor(b"key")), None)
    for stream, fields in enumerate([{}, {"hook_event_name": "PostToolUse", **after}]):
        # In Claude Code's order, with the id last.
        hook = {"hook_event_name": "PreToolUse", "tool_name": "t", "tool_input": {"a": 1}}
        body = json.dumps(hook | fields | {"tool_use_id": "u"}, ensure_ascii=False).encode()
        head = b"POST /hook?pid=2 HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n"
        wire = head % len(body[:stated]) + body[:sent]
        for at in range(0, len(wire), CHUNK_BYTES):
            intake.from_init(Frame(InitFrame.DATA, stream, wire[at : at + CHUNK_BYTES]))
        intake.from_init(Frame(InitFrame.CLOSE, stream))
    intake.finish()
    (span,) = spans.values()
    assert span.tool_call_id == "u"
    return span


@pytest.mark.parametrize(("field", "size"), [("tool_response", MAX_SHOWN_BYTES), ("error", 10**6)])
def test_a_result_is_kept_whole(field, size):
    output = recorded({field: "a" * (size - 3) + "end"}).output
    assert (len(output), output[-3:]) == (size, "end")


@pytest.mark.parametrize(
    ("sent", "stated"),
    [(None, None), (MAX_HOOK_BYTES, MAX_HOOK_BYTES), (100_001, None)],
    ids=["sent whole", "cut by `sandtrail hook`", "its sender gave up"],
)
def test_a_larger_one_is_cut_and_marked_under_its_call(sent, stated):
    span = recorded({"tool_response": {"stdout": "€" * 3_000_000}}, sent=sent, stated=stated)
    assert span.error is None and span.output.count(CUT_MARK) == 1
    assert span.output.count("€") > (sent or MAX_HOOK_BYTES) // 3 - 100
