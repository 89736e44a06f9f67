"""Sandtrail runs an AI agent's commands in a sandbox and records what they really do.

Only the names in `__all__` are public. Each is imported when it is first used, because every
`sandtrail` command imports this package.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sandtrail.model import VERSION

if TYPE_CHECKING:
    from sandtrail.model.account import Account, Effects, Step
    from sandtrail.model.answers import Blame, CallDetails, Why
    from sandtrail.model.approvals import Approval
    from sandtrail.model.errors import NotFoundError, SandtrailError
    from sandtrail.model.events import Event
    from sandtrail.model.findings import Finding
    from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
    from sandtrail.protocol.contexts import CodeContext
    from sandtrail.protocol.control import ProcessInfo
    from sandtrail.sdk.async_files import AsyncWatch
    from sandtrail.sdk.async_process import AsyncProcess
    from sandtrail.sdk.async_sandbox import AsyncSandbox
    from sandtrail.sdk.browser import AsyncBrowser, Browser
    from sandtrail.sdk.client import Client
    from sandtrail.sdk.file_operations import FileChange, FileInfo
    from sandtrail.sdk.files import Watch
    from sandtrail.sdk.process import Process
    from sandtrail.sdk.result import CodeResult, Result
    from sandtrail.sdk.sandbox import Sandbox
    from sandtrail.sdk.span_exporter import SpanExporter
    from sandtrail.sdk.tool_calls import agent_run, tool_call
    from sandtrail.summary.touched import Verdict

__all__ = [
    "Account",
    "Approval",
    "AsyncBrowser",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "Blame",
    "Browser",
    "CallDetails",
    "CallRecord",
    "Client",
    "CodeContext",
    "CodeResult",
    "Effects",
    "Event",
    "FileChange",
    "FileInfo",
    "Finding",
    "NotFoundError",
    "Process",
    "ProcessInfo",
    "Result",
    "Sandbox",
    "SandboxRecord",
    "SandtrailError",
    "SpanExporter",
    "SpanRecord",
    "Step",
    "Verdict",
    "Watch",
    "Why",
    "agent_run",
    "tool_call",
]  # fmt: skip
__version__ = VERSION

_MODULES = {
    "model.account": ("Account", "Effects", "Step"),
    "summary.touched": ("Verdict",),
    "sdk.browser": ("AsyncBrowser", "Browser"),
    "protocol.contexts": ("CodeContext",),
    "sdk.client": ("Client",),
    "model.answers": ("Blame", "CallDetails", "Why"),
    "model.approvals": ("Approval",),
    "model.errors": ("NotFoundError", "SandtrailError"),
    "model.events": ("Event",),
    "model.records": ("CallRecord", "SandboxRecord", "SpanRecord"),
    "model.findings": ("Finding",),
    "sdk.async_sandbox": ("AsyncSandbox",),
    "sdk.result": ("CodeContext", "CodeResult", "Result"),
    "protocol.control": ("ProcessInfo",),
    "sdk.async_files": ("AsyncWatch",),
    "sdk.async_process": ("AsyncProcess",),
    "sdk.file_operations": ("FileChange", "FileInfo"),
    "sdk.files": ("Watch",),
    "sdk.process": ("Process",),
    "sdk.sandbox": ("Sandbox",),
    "sdk.tool_calls": ("agent_run", "tool_call"),
    "sdk.span_exporter": ("SpanExporter",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"sandtrail.{module}"), name)
        raise AttributeError(f"module 'sandtrail' has no attribute {name!r}")
