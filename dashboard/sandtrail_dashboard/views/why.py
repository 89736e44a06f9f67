"""Where the agent had met what the chosen call acted on."""

import re
from typing import Final

from sandtrail import Client
from sandtrail.model.answers import Source
from sandtrail.model.views import Timeline, TimelineRow
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.markup import Content, Node, lines, tag

_NAMES: Final = 12


def explained(client: Client, view: Timeline, chosen: TimelineRow) -> Node:
    """From a finding, what it is about counts most."""
    finding = location.get("finding")
    why = client.why(finding) if finding else client.why(view.ref, call=chosen.number)
    elsewhere = None
    if why.ref != view.ref:  # calls are numbered within a record
        whole = tag("a", "the record that has what led up to it", href=location.url(ref=why.ref))
        elsewhere = tag("p.dim", "The numbers below are those of ", whole, ".")
    asked = tag(
        "dl",
        _entry(parts.call_link(why.ref, why.call.number), tag("span.mono", why.call.about)),
        _names("acted on", why.acted_on),
    )
    nothing = "Nothing that the agent was shown earlier, as far as it is on record, names these."
    caution = "The likeliest first. This says where a text appeared, not that it was the cause."
    return tag(
        ".stack.why",
        elsewhere,
        asked,
        tag("p.dim", caution) if why.sources else tag("p.empty", nothing),
        (_source(source, why.ref) for source in why.sources),
        parts.left_out(why.left_out, "weaker source"),
        why.doubts and parts.notice("medium", tag("b", "Not known: "), "; ".join(why.doubts)),
    )


def _source(source: Source, ref: str) -> Node:
    title: Content = source.about[:1].upper() + source.about[1:]
    if source.number:
        link = parts.call_link(ref, source.number, "output")
        title = ["The result of ", link, ": ", tag("span.mono", source.about)]
    return tag(
        "section.card.stack.source",
        tag(
            ".row",
            tag("h2.wrap", title),
            tag("span.dim.end", parts.clock(source.time_ns, "%H:%M:%S")),
        ),
        marked(source.excerpt, source.names),
        tag(
            "dl",
            _names("read from", source.origins),
            _names("first met", source.first_met),
            _names("met again", [name for name in source.names if name not in source.first_met]),
        ),
    )


def marked(excerpt: str, names: list[str]) -> Node:
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    pattern = "|".join(map(re.escape, longest_first))
    pieces = re.split(f"({pattern})", excerpt, flags=re.IGNORECASE) if pattern else [excerpt]
    drawn = (lines("mark" if n % 2 else "span", piece) for n, piece in enumerate(pieces))
    return tag("pre.quote", drawn)


def _names(label: str, names: list[str]) -> Content:
    names = [name for name in names if not any(other.endswith(f"/{name}") for other in names)]
    more = f", and {len(names) - _NAMES:,} more" * (len(names) > _NAMES)
    return _entry(label, [tag("span.mono", ", ".join(names[:_NAMES])), more]) if names else None


def _entry(label: Content, value: Content) -> Content:
    return [tag("dt", label), tag("dd", value)]
