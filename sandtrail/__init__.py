"""Sandtrail runs an AI agent's commands in a sandbox and records what they really do.

Only the names in `__all__` are public. Each is imported when it is first used, because every
`sandtrail` command imports this package.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sandtrail.account.model import Account, Effects, Step
    from sandtrail.account.touched import Verdict
    from sandtrail.client import Client
    from sandtrail.errors import NotFoundError, SandtrailError
    from sandtrail.events import Event
    from sandtrail.records import CallRecord, SandboxRecord, SpanRecord
    from sandtrail.rules.model import Finding
    from sandtrail.sdk.async_sandbox import AsyncSandbox
    from sandtrail.sdk.result import CodeResult, Result
    from sandtrail.sdk.sandbox import Sandbox
    from sandtrail.sdk.span_exporter import SpanExporter

__all__ = [
    "Account", "AsyncSandbox", "CallRecord", "Client", "CodeResult", "Effects", "Event",
    "Finding", "NotFoundError", "Result", "Sandbox", "SandboxRecord", "SandtrailError",
    "SpanExporter", "SpanRecord", "Step", "Verdict",
]  # fmt: skip
__version__ = "0.1.0"

_MODULES = {
    "account.model": ("Account", "Effects", "Step"),
    "account.touched": ("Verdict",),
    "client": ("Client",),
    "errors": ("NotFoundError", "SandtrailError"),
    "events": ("Event",),
    "records": ("CallRecord", "SandboxRecord", "SpanRecord"),
    "rules.model": ("Finding",),
    "sdk.async_sandbox": ("AsyncSandbox",),
    "sdk.result": ("CodeResult", "Result"),
    "sdk.sandbox": ("Sandbox",),
    "sdk.span_exporter": ("SpanExporter",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"sandtrail.{module}"), name)
        raise AttributeError(f"module 'sandtrail' has no attribute {name!r}")
