"""`show`: a sandbox's account, or a trace's, step by step."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from sandtrail.model.account import Account, Effects, Step
from sandtrail.model.events import plain_time
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord, lent_in_words
from sandtrail.model.text import command_line, count, printable, shorten
from sandtrail.summary.arguments import gist
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.family import family_tree
from sandtrail.summary.render import (
    LABEL_WIDTH,
    Room,
    effect_lines,
    finding_lines,
    fit,
    labelled,
    outcome,
    record_lines,
    render_summary,
)
from sandtrail.summary.render_calls import call_lines, notable_calls

_INDENT: Final = " " * LABEL_WIDTH
_IDS: Final = ("k8s.", "container.")  # labels that repeat the name and the image
_STEP_COMMAND_LINES: Final = 5
_ENDING_LINES: Final = 60
_FEWEST_CALL_LINES: Final = 8
_SMALLER: Final = ((8, 2), (4, 1))  # lines for commands and for each section, until it all fits
_WEAKER_LINKS: Final = {
    "claimed": "by a TRACEPARENT set inside the sandbox",
    "matched": "by matching the command to the one requested",
    "reported": "by the program's own word",
    "window": "by the time, and for a file tool the file's name",
}


def render_account(account: Account, room: Room) -> list[str]:
    """Call by call if that fits the room, or else the net effects and the calls that matter."""
    if account.steps and len(account.numbered) <= room.lines:
        heading = _trace_heading(account, room)
        sections = [heading, _family(account, room), *_step_sections(account, room)]
        if len(lines := _joined([*sections, _footer(account, room)])) <= room.lines:
            return lines
    for smaller in (room, *(replace(room, command_lines=c, section_lines=s) for c, s in _SMALLER)):
        if len(lines := _digest(account, smaller)) <= room.lines:
            break
    return lines


def _digest(account: Account, room: Room) -> list[str]:
    ids, has_several = {sandbox.id for sandbox in account.sandboxes}, len(account.numbered) > 1
    tops = [sandbox for sandbox in account.sandboxes if sandbox.parent not in ids]
    headings = [_trace_heading(account, room)] if account.steps else []
    headings = headings or [_heading(s, account, room) for s in tops[: room.section_lines]]
    if len(headings) < len(tops) and not account.steps:
        headings[-1].append(f"and {count(len(tops) - len(headings), 'more sandbox record')}")
    numbers = {id: call.number for call in account.numbered for id in call.findings if has_several}
    commands = account.effects.commands
    is_tree_whole = len(commands) <= room.command_lines and not account.steps
    sections = [
        *headings,
        _conversation(account, room),
        _family(account, room),
        command_lines(
            commands * (is_tree_whole or not has_several),
            lines=room.command_lines,
            width=room.width,
        ),
        effect_lines(account.effects, room),
        finding_lines(account.findings, room, numbers),
    ]
    footer = _footer(account, room)
    rows = max(room.lines - len(_joined([*sections, footer])) - 1, _FEWEST_CALL_LINES)
    return _joined([*sections, notable_calls(account, rows, room) if has_several else [], footer])


def _conversation(account: Account, room: Room) -> list[str]:
    """What was asked, and what the model said last."""
    agents = [step.input for step in account.steps if step.kind == "agent" and step.input]
    models = [step for step in account.steps if step.kind == "model"]
    prompts = list(dict.fromkeys(agents or [step.input for step in models if step.input]))
    width = room.width - LABEL_WIDTH
    lines = labelled(
        "prompt", fit([shorten(p, 4 * width) for p in prompts], room.section_lines, width)
    )
    answers = [step.output for step in models if step.output]
    return lines + (_line("answer", answers[-1], room) if answers else [])


def _footer(account: Account, room: Room) -> list[str]:
    notes = [printable(note) for sandbox in account.sandboxes for note in sandbox.notes]
    width = room.width - LABEL_WIDTH
    wrapped = [line for note in notes for line in textwrap.wrap(note, width)]
    if len(wrapped) > (most := 4 * room.section_lines):
        wrapped[most - 1 :] = [f"and {len(wrapped) - most + 1:,} more lines; --all shows them"]
    link = labelled("dashboard", [account.url] if account.url else [])
    return [*labelled("note", wrapped), *record_lines(account, room), *link]


def _joined(sections: list[list[str]]) -> list[str]:
    return [line for section in sections if section for line in ["", *section]][1:]


def render_ending(account: Account, width: int) -> list[str]:
    """What `run` says at the end: an agent's calls one by one, if they are few enough."""
    if account.steps and len(account.numbered) <= _ENDING_LINES:
        lines = [line for part in _step_sections(account, Room(width)) for line in part]
        if len(lines) <= _ENDING_LINES:
            heading, *_, more = render_summary(account, width)
            return [heading, *lines, *record_lines(account, Room(width)), more.strip()]
    return render_summary(account, width)


def _heading(sandbox: SandboxRecord, account: Account, room: Room) -> list[str]:
    calls = [call for call in account.calls if call.sandbox_id == sandbox.id]
    state = outcome(calls[0], sandbox) if len(calls) == 1 else count(len(calls), "call")
    if sandbox.state == "crashed":
        state += "; the sandbox crashed"
    elif sandbox.state not in ("finished", state):
        state += f"; the sandbox is {sandbox.state}"
    elif sandbox.end_reason not in (None, "stopped"):
        state += f"; the sandbox ended: {sandbox.end_reason}"
    started = plain_time(sandbox.started_ns)
    place = sandbox.workspace + (f" at {sandbox.commit[:12]}" if sandbox.commit else "")
    if sandbox.attached_to:
        state = "recording" if sandbox.state == "running" else sandbox.end_reason or sandbox.state
        place = sandbox.attached_to
    own = ((key, value) for key, value in sandbox.labels.items() if not key.startswith(_IDS))
    labels = [f"{key}={value}" for key, value in own]
    is_attached = bool(sandbox.attached_to) and not sandbox.is_self_reported
    origin = f"from the snapshot {sandbox.snapshot} of {sandbox.origin}"
    origin += f", taken after its event {sandbox.origin_seq:,}"
    lines = [
        f"{sandbox.name}: {state}",
        f"{started} UTC, {sandbox.user}@{sandbox.host}, {sandbox.backend}, id {sandbox.id}",
        ", ".join(filter(None, [place or sandbox.image, *labels])),
        *[f"a child of {sandbox.parent}"] * bool(sandbox.parent),
        *[origin] * bool(sandbox.snapshot),
        *[f"lent: {lent_in_words(sandbox)}"] * bool(sandbox.lent),
        *[" ".join(sandbox.network)] * bool(sandbox.network),
        *["attached at that time: nothing before it is on record"] * is_attached,
    ]
    return [shorten(printable(line), room.width) for line in lines]


def _family(account: Account, room: Room) -> list[str]:
    lines = []
    for depth, sandbox in family_tree(account.sandboxes):
        calls = [call for call in account.calls if call.sandbox_id == sandbox.id]
        did = count(len(calls), "call")
        if len(calls) == 1:
            did = f"{outcome(calls[0], sandbox)}: {command_line(calls[0].argv)}"
        branch = "  " * (depth - 1) + "└ " * bool(depth)
        lines.append(f"{branch}{sandbox.name}  {count(sandbox.events, 'event')}, {did}")
    if len(lines) > (most := room.command_lines):
        lines[most - 1 :] = [f"and {len(lines) - most + 1} more"]
    width = room.width - LABEL_WIDTH
    return labelled("family", [shorten(printable(line), width) for line in lines])


def _trace_heading(account: Account, room: Room) -> list[str]:
    if not account.trace_id:
        return _heading(account.sandboxes[0], account, room)
    kinds = [step.kind for step in account.steps]
    # The SDK's own spans say nothing of the model, which is not to say that it was never called.
    is_untraced = "model" not in kinds and any(step.recorded_with for step in account.steps)
    facts = [count(kinds.count(kind), f"{kind} call") for kind in ("model", "tool")[is_untraced:]]
    started = plain_time(account.steps[0].started_ns)
    names = ", ".join(sandbox.name for sandbox in account.sandboxes[:5]) or "no sandbox"
    names += f", and {len(account.sandboxes) - 5:,} more" * (len(account.sandboxes) > 5)
    lines = [f"trace {account.trace_id}: {', '.join(facts)}", f"{started} UTC, in {names}"]
    return [shorten(printable(line), room.width) for line in lines]


def _step_sections(account: Account, room: Room) -> Iterator[list[str]]:
    lines, prompt = list[str](), None
    # A preset's hooks give the prompt without the agent's additions, and name each call.
    has_hooks = any(s.agent for s in account.sandboxes) and any(
        step.kind == "agent" for step in account.steps
    )
    for step in account.steps:
        gives_prompt = step.kind == "agent" or (step.kind == "model" and not has_hooks)
        if gives_prompt and step.input and step.input != prompt:
            prompt = step.input
            lines += _line("prompt", prompt, room)
        if step.kind == "model" and (step.output or step.error or not has_hooks):
            lines += _line("model", _model_call(step), room)
        elif step.kind not in ("agent", "model"):
            lines += _tool_call(step, account, room, is_brief=has_hooks)
    yield lines
    if account.unattributed and (rest := _effects(account.unattributed, room)):
        yield ["outside any tool call", *rest]
    tools = [step for step in account.steps if step.kind in ("tool", "span")]
    yield finding_lines([f for f in account.findings if not any(_is_of(f, s) for s in tools)], room)
    numbered = {step.number for step in tools}
    commands = [call for call in account.numbered if call.number not in numbered]
    yield call_lines(commands, room) if len(account.numbered) > 1 else []


def _is_of(finding: Finding, step: Step) -> bool:
    return finding.span_id == step.span_id or finding.call in step.calls


def _model_call(step: Step) -> str:
    asked = ", ".join(request.tool for request in step.requests)
    parts = [step.output and f'says "{step.output}"', asked and f"calls {asked}", step.error]
    tokens = ""
    if step.input_tokens is not None:
        tokens = f" ({step.input_tokens:,} tokens in, {step.output_tokens or 0:,} out)"
    return " ".join([f"{step.name}{tokens}", *filter(None, parts)])


def _tool_call(step: Step, account: Account, room: Room, *, is_brief: bool) -> list[str]:
    links = [kind for kind in step.attribution if kind in _WEAKER_LINKS]
    label = f"call {step.number}" if step.number else "tool"
    if step.kind == "span":
        lines = _line("span", f"{step.span_id} (not received)", room)
    elif is_brief:
        remarks = [*links, *["by a sub-agent"] * bool(step.subagent)]
        end = f"  [{', '.join(remarks)}]" * bool(remarks)
        narrower = replace(room, width=room.width - len(end))
        asked = f"{step.name} {gist(step, account.sandboxes)}".strip()
        lines = [_line(label, asked, narrower)[0] + end]
    else:
        given = gist(step, account.sandboxes) if step.recorded_with else step.input or ""
        lines = _line(label, f"{step.name} {given}".strip(), room)
    notes = [("failed", step.error)] if step.error else []
    if links and not is_brief:
        notes.append(("linked", ", and ".join(_WEAKER_LINKS[kind] for kind in links)))
    if step.effects is None:
        notes.append(("effects", _why_no_effects(step, account)))
    elif len(account.sandboxes) > 1:
        used = {call.sandbox_id for call in account.calls if call.id in step.calls}
        notes += [("in", s.name) for s in account.sandboxes if s.id in used]
    narrow = replace(room, width=room.width - LABEL_WIDTH)
    lines += _effects(step.effects, room) if step.effects else []
    own = [finding for finding in account.findings if _is_of(finding, step)]
    lines += [_INDENT + line for line in finding_lines(own, narrow)]
    return lines + [_INDENT + line for name, text in notes for line in _line(name, text, narrow)]


def _why_no_effects(step: Step, account: Account) -> str:
    if step.calls:
        recorded = all(sandbox.recorded for sandbox in account.sandboxes)
        return "none: its command did not start" if recorded else "not recorded"
    if step.recorded_with:
        return "it started nothing in the sandbox"
    if account.unattributed and account.unattributed.events:
        return "none is linked to it; any that it had are under `outside any tool call`"
    return "none in any sandbox"


def _effects(effects: Effects, room: Room) -> list[str]:
    narrow = replace(room, width=room.width - LABEL_WIDTH)
    most = room.command_lines if room == Room.unlimited() else _STEP_COMMAND_LINES
    lines = command_lines(effects.commands, lines=most, width=narrow.width)
    lines += effect_lines(effects, narrow)
    lines += labelled("gap", ["the record of this is incomplete"] * bool(effects.gaps))
    return [_INDENT + line for line in lines]


def _line(label: str, text: str, room: Room) -> list[str]:
    width = room.width - LABEL_WIDTH
    return labelled(label, [shorten(printable(shorten(text, 4 * width)), width)])
