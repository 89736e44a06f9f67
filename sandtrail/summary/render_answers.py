"""`blame` and `why` as lines for a terminal."""

import textwrap

from sandtrail.model.answers import Blame, Source, Why
from sandtrail.model.api import SearchAnswer
from sandtrail.model.events import plain_time
from sandtrail.model.text import count, printable, shorten
from sandtrail.summary.folding import short_path
from sandtrail.summary.render import LABEL_WIDTH, fit, labelled


def blame_lines(blame: Blame) -> list[str]:
    widths = (
        len(str(max((r.number or 0 for r in blame.history), default=0))),
        len(str(len(blame.lines))),
    )
    return [
        f"{_call(line.number):<{widths[0] + 5}} {line.line:>{widths[1]}}│ "
        + printable(line.text.removesuffix("\r").expandtabs())
        for line in blame.lines
    ]


def history_lines(blame: Blame, width: int) -> list[str]:
    return [
        shorten(
            printable(
                f"{_call(r.number):<10} {plain_time(r.time_ns)[11:]}  "
                f"{r.action} (+{r.added:,} -{r.removed:,})  {r.about}"
            ),
            width,
        )
        for r in blame.history
    ]


def why_lines(why: Why, width: int) -> list[str]:
    lines = [shorten(printable(f"call {why.call.number}: {why.call.about}"), width)]
    lines += labelled("acted on", _listed(why.acted_on, width))
    for source in why.sources:
        lines += ["", *_source_lines(source, width)]
    ending = (
        []
        if why.sources
        else ["Nothing that the agent was shown earlier, as far as it is on record, names these."]
    )
    ending += [
        f"{count(why.left_out, 'weaker place')} left out; `sandtrail search` finds all"
    ] * bool(why.left_out)
    ending += labelled("not known", fit(why.doubts, 3, width - LABEL_WIDTH))
    ending += ["This says where a text appeared, not that it was the cause."] * bool(why.sources)
    return [*lines, "", *ending]


def doubt_lines(answer: SearchAnswer, most: int = 20) -> list[str]:
    """The runs in which a search could have missed its text, and why."""
    names = {sandbox.id: f"{sandbox.name} ({sandbox.id})" for sandbox in answer.unsure}
    lines = [f"{names.get(id, f'trace {id}')}: {why}" for id, why in answer.doubts.items()]
    return lines[:most] + [f"and {len(lines) - most:,} more"] * (len(lines) > most)


def _source_lines(source: Source, width: int) -> list[str]:
    what = f"the result of call {source.number}: {source.about}" if source.number else source.about
    again = [name for name in source.names if name not in source.first_met]
    quoted = (
        f"│ {piece}"
        for line in source.excerpt.split("\n")
        for piece in textwrap.wrap(printable(line.expandtabs()), width - LABEL_WIDTH - 2)
    )
    return [
        shorten(printable(f"{plain_time(source.time_ns)[11:]}   {what}"), width),
        *labelled("read from", _listed([short_path(name) for name in source.origins], width)),
        *labelled("first met", _listed(source.first_met, width)),
        *labelled("met again", _listed(again, width)),
        *labelled("", list(quoted)),
    ]


def _call(number: int | None) -> str:
    return f"call {number}" if number else ""


def _listed(names: list[str], width: int) -> list[str]:
    names = [name for name in names if not any(other.endswith(f"/{name}") for other in names)]
    more = f", and {len(names) - 6:,} more" * (len(names) > 6)
    return [
        shorten(printable(", ".join(names[:6])), width - LABEL_WIDTH - len(more)) + more
    ] * bool(names)
