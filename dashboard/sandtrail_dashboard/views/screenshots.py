"""What a browser showed at the end of each of a call's actions."""

import base64
from typing import Final

from sandtrail import CallRecord, Client
from sandtrail.model.errors import AccessError, NotFoundError, TokenError
from sandtrail.model.text import command_line, shorten
from sandtrail_dashboard import parts
from sandtrail_dashboard.markup import Node, tag

_MOST: Final = 6


def card(client: Client, ref: str, calls: list[CallRecord]) -> Node | None:
    if not (taken := [call for call in calls if call.screenshot]):
        return None
    figures = [_figure(client, ref, call) for call in taken[-_MOST:]]
    earlier = parts.left_out(len(taken) - _MOST, "screenshot")
    return parts.card("Page", [tag(".screenshots", figures), earlier])


def _figure(client: Client, ref: str, call: CallRecord) -> Node:
    caption = tag("figcaption.mono", shorten(call.url, 300))  # no link: the page may be hostile
    try:
        image = base64.b64encode(client.screenshot(ref, call.id)).decode()
    except TokenError:
        raise
    except AccessError:
        why = "Only an operator sees a screenshot, because it cannot be redacted."
        return tag("figure", caption, tag("p.empty", why))
    except NotFoundError as error:
        return tag("figure", caption, tag("p.empty", str(error)))
    after = f"The page after {shorten(command_line(call.argv), 200)}"
    return tag("figure", caption, tag("img", src=f"data:image/jpeg;base64,{image}", alt=after))
