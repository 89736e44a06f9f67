"""What the servers' tools share: the caller's trace, clear errors, and a limit on an answer."""

import contextlib
from collections.abc import Iterator
from typing import Any, Final

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.tracecontext import TraceContext

MAX_CHARS: Final = 100_000  # of an answer, which goes into a model's context
READS: Final = ToolAnnotations(read_only_hint=True)
ToolContext = Context[Any, Any]


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except SandtrailError as error:
        raise ToolError(str(error)) from error
    except OSError as error:
        raise ToolError(describe(error)) from error


def trace_of(context: ToolContext) -> str | None:
    given = (context.request_context.meta or {}).get("traceparent")
    return given if isinstance(given, str) and TraceContext.parse(given) else None


def cut(text: str) -> str:
    left_out = len(text) - MAX_CHARS
    return f"{text[:MAX_CHARS]}\n[{left_out:,} more characters left out]" if left_out > 0 else text
