"""Whole accounts on a terminal: `render`, `render_account`, `command_lines` and `event_lines`."""

import re

import pytest

from sandtrail.model.events import gap
from sandtrail.model.findings import Finding
from sandtrail.summary.accounts import build_account
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.effects import effects_of
from sandtrail.summary.event_lines import event_line
from sandtrail.summary.render import Room, effect_sections, render_summary
from sandtrail.summary.render_account import render_account, render_ending
from tests.unit.sandtrail.summary.builders import (
    TRACE,
    call,
    create,
    event,
    net,
    read,
    run,
    sandbox,
    span,
    write,
)  # fmt: skip

HOSTILE = "\x1b]0;x\x07\x9b2J\u202e\r\nrecord     forged"


def busy(text, number):
    """Events for every section, with the text in each field that a workload can choose."""
    for n in range(number):
        name, cause = f"{text}{n}", {"trace_id": TRACE, "span_id": "tool"}
        yield run(f"p{n}", name, text, exe=name, **cause)
        yield create(f"/workspace/new/{name}", **cause)
        yield write(f"/workspace/{name}", **cause)
        yield read(f"/{name}/.env", **cause)
        yield write(f"/etc/{name}", error="EROFS", **cause)
        yield event("file.rename", f"/a/{name}", target=f"/b/{name}", created=True, **cause)
        yield net("close", domain=name, **cause)
        yield net("dns", domain=f"idle{name}", **cause)
        yield net("close", domain=name, error="EACCES", reason=text, allow=name, **cause)
        yield net("http", method="GET", url=name, secrets=("token:1",), **cause)
        yield gap("journal", name, ())


def account(text, number, *, has_steps):
    spans = [span("model", "model", input=text, output=text), span("tool", tool=text, input=text)]
    found = build_account(
        "box", None, [sandbox(labels={"k": text}, notes=[text[:200]])],
        [call("c", "tool", argv=[text], ended_ns=2, exit_code=0)], spans * has_steps,
        busy(text, number),
    )  # fmt: skip
    found.findings = [
        Finding(
            id=str(n), rule="r", severity="high", message=text, time_ns=1, sandbox="box",
            sandbox_id="box",
        )
        for n in range(number)
    ]  # fmt: skip
    return found


@pytest.mark.parametrize("has_steps", [False, True])
@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("text", ["a", "long" * 100, HOSTILE], ids=["short", "long", "hostile"])
def test_a_large_account_fits_and_is_escaped(text, width, has_steps):
    found = account(text, 60, has_steps=has_steps)
    shown = render_account(found, Room(width))
    assert len(shown) <= 70
    for line in (*shown, *render_summary(found, width), *render_ending(found, width)):
        assert len(line) <= width and line.isprintable(), line


@pytest.mark.parametrize("has_steps", [False, True])
def test_unlimited_room_names_everything_and_still_escapes(has_steps):
    shown = render_account(account(HOSTILE, 20, has_steps=has_steps), Room.unlimited())
    assert all(line.isprintable() for line in shown)
    assert sum(line.endswith('/.env"') for line in shown) == 20


def test_an_event_is_one_escaped_line():
    for line in map(event_line, busy(HOSTILE, 1)):
        assert line.isprintable() and r"\x1b]0;x" in line


def test_an_incomplete_record_says_so_in_every_form():
    found = account("a", 1, has_steps=False)
    for shown in (render_account(found, Room()), render_summary(found, 100)):
        assert any("INCOMPLETE" in line for line in shown)


def test_a_section_keeps_its_lines_and_puts_credentials_first():
    events = [write(f"/etc/{n}", error="EROFS") for n in range(9)]
    effects = effects_of([*events, read("/workspace/id_rsa", error="ENOENT")])
    assert effect_sections(effects, Room(section_lines=2)) == {
        "refused": ["read id_rsa (ENOENT)", "write /etc/0 (EROFS), and 8 more"]
    }


def test_repeated_commands_fold_only_when_they_must():
    events = [run("sh", "sh")]
    for n in range(4):
        events += [run(f"p{n}", "echo", str(n), parent="sh")]
        events += [event("process.exit", process=f"p{n}", exit_code=n % 2)]
    commands = effects_of(events).commands
    assert command_lines(commands, lines=5, width=80)[-2:] == [
        "├ echo 2  [exit 0]",
        "└ echo 3  [exit 1]",
    ]
    assert command_lines(commands, lines=4, width=80) == [
        "sh  [running]",
        "└ echo …  [×4, 2 failed]",
    ]


def test_commands_that_cannot_fold_are_counted():
    commands = effects_of(run(str(n), f"program{n}") for n in range(10)).commands
    assert command_lines(commands, lines=3, width=80)[2:] == ["… and 8 more commands"]


def test_housekeeping_of_ordinary_programs_is_folded():
    absent = read("/home/agent/.npmrc", error="ENOENT")
    effects = effects_of([write("/proc/7/oom_score_adj"), net("bind", "0.0.0.0", 0), absent])
    assert effect_sections(effects, Room()) == {} and effects.ephemeral_binds == 1
    assert effects_of([write("/proc/7/mem")]).changed == ["/proc/7/mem"]


@pytest.mark.parametrize("has_steps", [False, True])
@pytest.mark.parametrize("calls", [1, 3, 30, 500])
def test_an_account_of_any_length_fits_a_screen(calls, has_steps):
    records = [call(f"c{n}", f"s{n}", n, exit_code=n % 3, ended_ns=n + 1) for n in range(calls)]
    events = [
        made
        for n in range(max(calls, 40))
        for cause in [{"call": f"c{n % calls}", "trace_id": TRACE, "span_id": f"s{n % calls}"}]
        for made in (
            run(f"p{n}", f"program{n}", **cause), write(f"/workspace/d{n}/f", **cause),
            event("file.delete", f"/workspace/e{n}/f", **cause), read(f"/workspace/r{n}/f", **cause),
            net("close", domain=f"h{n}.test", **cause), write(f"/etc/{n}", error="EROFS", **cause),
        )
    ]  # fmt: skip
    spans = [span(f"s{n}", started_ns=n) for n in range(calls * has_steps)]
    box = sandbox(notes=["a note " * 50] * 20)
    found = build_account("box", None, [box], records, spans, events)
    shown = render_account(found, Room())
    assert len(shown) <= 58 and [c.number for c in found.numbered] == list(range(1, calls + 1))
    if calls > 3:
        listed = sum(bool(re.match(r" +\d+  \d\d:", line)) for line in shown)
        assert listed >= 5 and any(line.startswith(f"and {calls - listed} more") for line in shown)
