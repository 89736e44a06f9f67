"""What a command gave, and what it did."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Final

import msgspec

from sandtrail.model.account import Account, Effects
from sandtrail.model.findings import Finding

_COLOURS: Final = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Result:
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool  # the middle of either stream was left out, for `max_output`
    ended_by: str | None  # the limit that ended it: time, memory or pids
    trace_id: str
    span_id: str
    call: str
    _read_account: Callable[[], Account] = field(repr=False, compare=False)
    stdout_bytes: bytes = field(default=b"", repr=False, kw_only=True)
    stderr_bytes: bytes = field(default=b"", repr=False, kw_only=True)

    @property
    def timed_out(self) -> bool:
        return self.ended_by == "time"

    @functools.cached_property
    def _account(self) -> Account:
        return self._read_account()

    @property
    def findings(self) -> list[Finding]:
        """Those that the recorder raised for this call, the most severe first."""
        return self._account.findings

    @property
    def effects(self) -> Effects:
        """What this call's processes had done when it ended. Needs no daemon."""
        return self._account.effects


@dataclass(frozen=True)
class CodeError:
    name: str
    value: str
    traceback: str


class _Message(msgspec.Struct):
    """A cell's answer as the Jupyter kernel sent it. It comes from the sandbox, so it may lie."""

    kind: str
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []


@dataclass(frozen=True)
class CodeResult(Result):
    output: str  # both streams as they came, then the last expression's value or the traceback
    results: list[dict[str, Any]]  # each by media type; an image is in base64
    error: CodeError | None
    value: dict[str, Any] | None = field(default=None, repr=False)  # the last expression's result

    @classmethod
    def of(cls, result: Result, text: str, messages: bytes, *, is_cut: bool) -> "CodeResult":
        results, error, ending, has_ended = [], None, "", False
        value = None
        for line in messages.splitlines():
            try:
                message = msgspec.json.decode(line, type=_Message)
            except (ValueError, RecursionError):
                is_cut = True
                continue
            if message.kind == "error":
                ending = _COLOURS.sub("", "\n".join(message.traceback))
                error = CodeError(message.ename, message.evalue, ending)
            elif message.kind == "end":
                has_ended = True
            else:
                results.append(message.data)
            if message.kind == "execute_result":
                value, ending = message.data, str(message.data.get("text/plain", ""))
        if cut_off := _why_cut_off(result, error, has_ended):
            error, ending = cut_off, f"{ending}\n{cut_off.name}: {cut_off.value}".lstrip("\n")
        if ending:
            text += "\n" * (text[-1:] not in ("", "\n")) + ending + "\n"
        common = {field.name: getattr(result, field.name) for field in fields(Result)}
        common["truncated"] |= is_cut
        return cls(**common, output=text, results=results, error=error, value=value)


def _why_cut_off(result: Result, error: CodeError | None, has_ended: bool) -> CodeError | None:
    traceback, lost = error.traceback if error else "", "the kernel's variables are lost"
    if result.ended_by == "time":
        kept = "the kernel's variables are kept" if has_ended else f"it did not stop, so {lost}"
        message = f"the cell was interrupted at its timeout; {kept}"
        return CodeError("TimeoutError", message, traceback)
    if result.ended_by == "memory":
        return CodeError("MemoryError", f"the sandbox's memory limit was hit; {lost}", traceback)
    if not has_ended:
        return CodeError("KernelDied", f"the kernel ended during the cell; {lost}", traceback)
    return None
