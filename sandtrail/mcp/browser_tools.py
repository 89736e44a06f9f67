"""An agent's tools for the browser in its sandbox, which starts when the first is used."""

import asyncio
import base64
from collections.abc import Callable, Coroutine
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from sandtrail import AsyncSandbox
from sandtrail.browser.driver import Driver
from sandtrail.mcp.answers import MAX_CHARS, READS, ToolContext, explained, trace_of
from sandtrail.model.text import shorten
from sandtrail.protocol.browser import End
from sandtrail.sdk.browser import AsyncBrowser


def add_browser_tools(server: MCPServer[Any], sandbox: AsyncSandbox) -> None:
    browser: AsyncBrowser | None = None
    starting = asyncio.Lock()

    async def act(action: Callable[[Driver], Coroutine[Any, Any, End]]) -> End:
        nonlocal browser
        with explained():
            async with starting:
                if not (browser and browser.is_running):
                    browser = await sandbox.browser()
            return await browser.drive(action)

    @server.tool()
    async def browser_navigate(url: str, context: ToolContext) -> CallToolResult:
        """Open a URL. Returns the page's text, and then its links, buttons and fields by number."""
        return _page(await act(lambda driver: driver.navigate(url, trace_of(context))))

    @server.tool()
    async def browser_click(target: str | int, context: ToolContext) -> CallToolResult:
        """Click a control, given by its number, its exact name or a CSS selector."""
        return _page(await act(lambda driver: driver.click(str(target), trace_of(context))))

    @server.tool()
    async def browser_type(
        target: str | int, text: str, context: ToolContext, submit: bool = False
    ) -> CallToolResult:
        """Replace the text of a field, given as for a click. `submit` then presses Enter."""
        return _page(await act(lambda d: d.type(str(target), text, submit, trace_of(context))))

    @server.tool(annotations=READS)
    async def browser_read(context: ToolContext) -> CallToolResult:
        """The page's text and controls, as they are now."""
        return _page(await act(lambda driver: driver.look("read", trace_of(context))))

    @server.tool(annotations=READS)
    async def browser_screenshot(context: ToolContext) -> CallToolResult:
        """A picture of the part of the page that is in view."""
        end = await act(lambda driver: driver.look("screenshot", trace_of(context)))
        content: list[ContentBlock] = [_text(end.url, *end.remarks)]
        if image := base64.b64encode(end.screenshot).decode():
            content.append(ImageContent(type="image", data=image, mime_type="image/jpeg"))
        return CallToolResult(content=content, is_error=not image)


def _page(end: End) -> CallToolResult:
    text = _text(end.error, end.url, *end.remarks, f"\n{end.text}")
    return CallToolResult(content=[text], is_error=bool(end.error))


def _text(*lines: str) -> TextContent:
    """A long page loses its middle, because its controls come last."""
    return TextContent(type="text", text=shorten("\n".join(filter(None, lines)), MAX_CHARS))
