"""Addresses in the dashboard."""

import contextlib
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.findings import Finding

DEFAULT_PORT: Final = 8501


def dashboard_url(home: Home, config: Config) -> str:
    """The dashboard's address: as configured, or else where it was last started."""
    url = config.dashboard_url
    with contextlib.suppress(OSError):
        url = url or home.dashboard_address.read_text().strip()
    return (url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")


def record_link(base: str, lasting_ref: str, call: str | None = None) -> str:
    return f"{base}/?ref={lasting_ref}" + (f"&call={call}" if call else "")


def approval_link(base: str, approval_id: str) -> str:
    return f"{base}/?page=live&approval={approval_id}"


def finding_link(base: str, finding: Finding) -> str:
    if not (finding.trace_id or finding.sandbox_id):  # it is about a host
        return f"{base}/?page=hosts"
    return f"{record_link(base, finding.trace_id or finding.sandbox_id)}&finding={finding.id}"
