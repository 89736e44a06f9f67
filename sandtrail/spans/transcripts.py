"""Claude Code's and Codex's transcripts, as spans in OTLP's JSON.

Neither format is stable, so lines that are not understood are passed over.
"""

import datetime
from typing import Any

from sandtrail.model.text import well_formed
from sandtrail.spans.claude_transcript import ClaudeReader
from sandtrail.spans.codex_transcript import CodexReader, is_prompt_event
from sandtrail.spans.loose_json import as_dict, dicts_in
from sandtrail.spans.session import Session

_Line = dict[str, Any]


def is_transcript(lines: list[Any]) -> bool:
    return any(_codex_header(line) or _is_claudes(line) for line in dicts_in(lines))


def spans_of_transcript(lines: list[Any]) -> list[dict[str, Any]]:
    sessions: dict[str, Session] = {}

    def session_of(session_id: str) -> Session:
        return sessions.setdefault(session_id, Session(well_formed(session_id)))

    claudes, *rollouts = _split(dicts_in(lines))
    readers: dict[str, ClaudeReader] = {}
    reader = None
    for line in claudes:
        if isinstance(session_id := line.get("sessionId"), str):
            reader = readers.setdefault(session_id, ClaudeReader(session_of(session_id)))
        if reader and (now := _time_of(line)):
            reader.read(line, now)
    for rollout in rollouts:
        header = _codex_header(rollout[0])
        _read_rollout(rollout, session_of(str(header.get("session_id") or header["id"])))
    return [span for session in sessions.values() for span in session.in_otlp()]


def _split(lines: list[_Line]) -> list[list[_Line]]:
    """The lines before any header of Codex, and then each rollout."""
    parts: list[list[_Line]] = [[]]
    origin = None
    for line in lines:
        if header := _codex_header(line):
            # A fork begins with a copy of its origin's lines, header and all.
            if origin is None or header["id"] != origin:
                parts.append([])
            origin = header.get("forked_from_id")
        parts[-1].append(line)
    return parts


def _read_rollout(lines: list[_Line], session: Session) -> None:
    header = _codex_header(lines[0])
    thread = header["id"]
    session.subagent = thread if header.get("session_id") not in (None, thread) else None
    reader = CodexReader(session, has_prompt_events=any(map(is_prompt_event, lines)))
    now, is_copied = _time_of(lines[0]), False
    for line in lines[1:]:
        # A sub-agent shares its parent's trace, where the copied lines already are. Its own turns
        # are those with a later id than its own: these ids begin with the time.
        if session.subagent and _codex_header(line):
            is_copied = True
        elif isinstance(turn := as_dict(line.get("payload")).get("turn_id"), str):
            is_copied = is_copied and turn < thread
        # Early versions give only the session's start. A microsecond a line keeps the order.
        now = _time_of(line) or (now and now + 1000)
        if now and not is_copied:
            reader.read(line, now)


def _codex_header(line: _Line) -> _Line:
    if line.get("type") == "session_meta":
        header = as_dict(line.get("payload"))
    else:
        header = line if "type" not in line and {"timestamp", "instructions"} <= line.keys() else {}
    return header if isinstance(header.get("id"), str) else {}


def _is_claudes(line: _Line) -> bool:
    is_a_message = "content" in as_dict(line.get("message"))
    return is_a_message and line.get("type") in ("user", "assistant") and "sessionId" in line


def _time_of(line: _Line) -> int | None:
    try:
        moment = datetime.datetime.fromisoformat(line["timestamp"])
    except (KeyError, TypeError, ValueError):
        return None
    seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return round(seconds * 1e6) * 1000 if 0 < seconds < 9e9 else None
