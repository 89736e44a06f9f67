"""Reads the lines of a Claude Code transcript."""

from typing import Any, Final

from sandtrail.spans.loose_json import as_dict, as_text, dicts_in, words_in
from sandtrail.spans.session import NOTICE, Session, text_of

# Claude Code writes these in the user's name.
_NOT_TYPED: Final = (
    "[Request interrupted by user",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
)


class ClaudeReader:
    """Each block of a reply has a line of its own, with the reply's id."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: set[str] = set()
        self._last_ns: dict[str | None, int] = {}  # by sub-agent

    def read(self, line: dict[str, Any], now: int) -> None:
        session, kind = self._session, line.get("type")
        if uuid := as_text(line.get("uuid")):
            if (identity := f"{uuid} {now}") in self._seen:  # resuming can repeat earlier lines
                return
            self._seen.add(identity)
        agent = as_text(line.get("agentId")) or "sidechain"
        session.subagent = agent if line.get("isSidechain") else None
        asked_ns = self._last_ns.get(session.subagent, now) + 1
        attachment = as_dict(line.get("attachment"))
        if kind == "assistant":
            self._reply(line, asked_ns, now)
        elif kind == "user":
            self._user(line, now)
        elif attachment.get("type") == "queued_command":  # typed while the agent worked
            self._said(text_of(attachment.get("prompt")), now)
        elif kind == "system" and line.get("subtype") == "api_error":
            error = line.get("error")
            span = session.chat(session.key_at("retry", now), None, asked_ns, now)
            span.error = as_text(as_dict(error).get("message") or error) or "API error"
        else:
            return
        self._last_ns[session.subagent] = now

    def _reply(self, line: dict[str, Any], asked_ns: int, now: int) -> None:
        session, message = self._session, as_dict(line.get("message"))
        key, words = f"chat {message.get('id')}", words_in(message.get("content"))
        if message.get("id") is None:
            session.notice(key, "", now)
            key = session.key_at("chat", now)
        if line.get("isApiErrorMessage"):
            session.chat(key, None, asked_ns, now).error = words or "API error"
            return
        if message.get("model") == "<synthetic>":  # no model was asked
            session.notice(key, words, now)
            return
        span = session.chat(key, message.get("model"), asked_ns, now)
        span.words.append(words)
        usage = as_dict(message.get("usage"))
        given = [n for name, n in usage.items() if name.endswith("input_tokens") and type(n) is int]
        span.count_tokens(sum(given) if given else None, usage.get("output_tokens"))
        for block in dicts_in(message.get("content")):
            if str(block.get("type")).endswith("tool_use"):
                session.call(block.get("id"), block.get("name"), block.get("input"), now, span)
            elif _is_result(block):  # of a tool that the provider ran
                self._result(block, now)

    def _user(self, line: dict[str, Any], now: int) -> None:
        content = as_dict(line.get("message")).get("content")
        if isinstance(content, list):
            for block in filter(_is_result, dicts_in(content)):
                self._result(block, now)
            content = [block for block in dicts_in(content) if not _is_result(block)]
        words = text_of(content)
        if words and line.get("isMeta"):
            self._session.notice(self._session.key_at(NOTICE, now), words, now)
        else:
            self._said(words, now, is_typed=not line.get("isCompactSummary"))

    def _said(self, words: str, now: int, *, is_typed: bool = True) -> None:
        if is_typed and not words.startswith(_NOT_TYPED):
            self._session.prompt(words, now)
        else:
            self._session.notice(f"prompt {now}", words, now)

    def _result(self, block: dict[str, Any], now: int) -> None:
        content = block.get("content")
        has_failed = block.get("is_error") or str(as_dict(content).get("type")).endswith("_error")
        error = "the tool failed" if has_failed else None
        self._session.result(block.get("tool_use_id"), text_of(content), now, error)


def _is_result(block: dict[str, Any]) -> bool:
    return str(block.get("type")).endswith("tool_result")
