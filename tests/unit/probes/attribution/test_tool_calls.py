import pytest

from sandtrail.model.events import Event
from sandtrail_probes.attribution.tool_calls import MAX_OPEN, ToolCall, ToolCalls, absolute

GEMINI_WRAPPING = """shopt -u promptvars nullglob; _bgpids_file=/tmp/gemini-shell-a/bgpids.tmp
(
  trap 'jobs -p > "$_bgpids_file"' EXIT
{}
)
__code=$?
exit $__code"""


def open_calls(**by_span):
    tool_calls = ToolCalls()
    for span, fields in by_span.items():
        tool_calls.begin(ToolCall("trace", span, "call", **fields))
    return tool_calls


def matched(tool_calls, *argv):
    found = tool_calls.match("call", list(argv), take=False)
    return found and found.span_id


@pytest.mark.parametrize(
    ("argv", "is_match"),
    [
        (["echo", "a b"], True),
        (["/bin/bash", "-lc", "echo 'a b'"], True),
        (["bash", "-c", "source x && eval 'echo '\"'\"'a b'\"'\"'' < /dev/null && pwd -P"], True),
        (["bash", "-c", GEMINI_WRAPPING.format("echo 'a b'")], True),
        (["bash", "-c", GEMINI_WRAPPING.format("rm -rf .\necho 'a b'")], False),
        (["bash", "-c", "echo 'a b'; rm -rf ."], False),
        (["grep", "echo 'a b'", "notes"], False),
    ],
)
def test_a_command_matches_through_an_agents_wrapping(argv, is_match):
    assert bool(matched(open_calls(one={"command": "echo 'a b'"}), *argv)) == is_match


def test_between_two_alike_it_prefers_the_one_that_has_begun_and_does_not_guess():
    begun, asked = {"command": "ls"}, {"command": "ls", "has_begun": False}
    assert matched(open_calls(one=asked, two=begun), "ls") == "two"
    assert matched(open_calls(one=begun, two=begun), "ls") is None


def test_a_second_announcement_replaces_the_first():
    same = {"command": "ls", "model_id": "toolu_1"}
    assert matched(open_calls(gateway=same, hook=same), "ls") == "hook"


def test_the_oldest_is_dropped_when_too_many_are_open():
    tool_calls = open_calls(**{f"s{n}": {"command": f"job{n}"} for n in range(MAX_OPEN + 1)})
    assert [matched(tool_calls, job) for job in ("job0", "job1")] == [None, "s1"]


@pytest.mark.parametrize(
    ("kind", "fields", "span"),
    [
        ("file.open", {"path": "/w/new/a.tmp.123"}, "edit"),
        ("file.rename", {"path": "/w/draft", "target": "/w/new/a"}, "edit"),
        ("file.mkdir", {"path": "/w/new"}, "edit"),
        ("file.delete", {"path": "/w/new"}, None),
        ("file.open", {"path": "/w/new/ab"}, None),
    ],
)
def test_a_file_tool_owns_its_file_its_draft_and_its_new_folders(kind, fields, span):
    event = Event(kind, 1, call="call", **fields)
    assert open_calls(edit={"files": ["/w/new/a"]}).attribute(event) == bool(span)
    assert event.span_id == span


def test_a_file_that_two_tool_calls_name_is_given_to_neither():
    event, both = Event("file.open", 1, call="call", path="/a"), {"files": ["/a"]}
    assert open_calls(one=both, two=both).attribute(event) and event.span_id is None


def test_a_tools_path_is_named_as_events_name_it():
    assert absolute("../a", "/home/ada/project/src", "/home/ada/project") == "/workspace/a"
    assert absolute("a", ["not text"], None) == "/workspace/a"
