"""Questions across all records: by text, or in SQL."""

import functools
import itertools
from typing import Any, Final

import streamlit as st

from sandtrail import Client, SandtrailError
from sandtrail.model.api import Hit, Search, SearchAnswer
from sandtrail.model.events import rfc3339
from sandtrail.model.text import count, shorten
from sandtrail.model.times import moment
from sandtrail.model.views import Page
from sandtrail.summary.render_answers import doubt_lines
from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import clock, cut, figure, row
from sandtrail_dashboard.spreadsheet import as_csv, cell_text

_MODES: Final = {"search": "Search", "secret": "Search for a secret", "sql": "SQL"}
_FILTERS: Final = {
    "since": ("Since", "2h, 7d or 2026-01-31 (UTC)"),
    "until": ("Until", "now"),
    "user": ("User", "anyone"),
    "labels": ("Labels", "team=data, env=ci"),
}
_COLUMNS: Final = {
    "Sandbox": "15%", "First": "15em", "In": "13em", "Times": ">5em", "For example": "auto",
}  # fmt: skip
_IN_CSV: Final = (
    "sandbox", "sandbox_id", "trace_id", "span_id", "call", "where", "access", "count", "example",
)  # fmt: skip
_NAMED_RUNS: Final = 20
_EXAMPLE: Final = "SELECT sandbox, kind, count() AS events FROM events GROUP BY ALL ORDER BY 3 DESC"


def draw(client: Client) -> None:
    modes = {
        name: title for name, title in _MODES.items() if name != "secret" or login.may_operate()
    }
    mode = location.one_of("mode", modes)
    panel("modes", parts.tabs("mode", modes, mode, **dict.fromkeys([*_FILTERS, "offset"])))
    {"search": _search, "secret": _secret, "sql": _sql}[mode](client)


def _search(client: Client) -> None:
    with st.form("search", border=False):
        _field("q", "A path, host, command or prompt", ".aws/credentials")
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for name, (title, example) in _FILTERS.items():
                _field(name, title, example)
            update = location.url_updater("q", *_FILTERS)
            st.form_submit_button("Search", type="primary", on_click=update)
    if not (text := location.get("q").strip()):
        advice = "Who ever read this file, or reached this host? Type it above."
        panel("hunt", tag("p.empty", advice))
        return
    since = moment(location.get("since").strip() or None, "Since")
    until = moment(location.get("until").strip() or None, "Until", is_an_end=True)
    answer = _ask(client, Search(text, since, until, location.get("user").strip(), _labels()))
    _draw_answer(answer, *_paged(answer.hits))


def _ask(client: Client, search: Search) -> SearchAnswer:
    with st.spinner("Searching every record…"):
        return client.search(search)


def _draw_answer(answer: SearchAnswer, hits: list[Hit], pager: Node | None) -> None:
    more = f"These are only the newest {len(answer.hits):,}. Narrow the period to see the rest."
    narrowed = [title for name, (title, _) in _FILTERS.items() if location.get(name).strip()]
    if_empty = (
        "Nothing on record matches"
        + f", with the filter on {', '.join(narrowed)}" * bool(narrowed)
        + "."
    )
    table = parts.table(_COLUMNS, map(_hit, hits), if_empty) if hits or not answer.doubts else None
    cut_off = parts.notice("medium", more) if answer.has_more else None
    panel("hunt", tag(".stack", cut_off, table, pager, _doubts(answer)))
    if answer.hits:
        rows = ([rfc3339(h.time_ns), *(getattr(h, name) for name in _IN_CSV)] for h in answer.hits)
        _offer_csv([["time", *_IN_CSV], *rows])


def _doubts(answer: SearchAnswer) -> Node | None:
    if not answer.doubts:
        return None
    runs = count(len(answer.doubts), "run")
    claim = f"Nothing on record matches, but it cannot know about {runs}:"
    listed = (
        tag("", tag("a", line, href=location.url(ref=id)) if id else line)
        for line, id in itertools.zip_longest(
            doubt_lines(answer, _NAMED_RUNS), list(answer.doubts)[:_NAMED_RUNS]
        )
    )
    heading = tag("b", f"{runs} could hide more matches:" if answer.hits else claim)
    return parts.notice("medium", heading, listed)


def _field(name: str, label: str, example: str) -> None:
    st.text_input(label, location.get(name), key=location.field(name), placeholder=example)


def _labels() -> dict[str, str]:
    texts = location.get("labels").split(",")
    pairs = [text.strip().partition("=") for text in texts if text.strip()]
    if not all(key and sign for key, sign, _ in pairs):
        raise SandtrailError("write labels as KEY=VALUE, with commas between them")
    return {key: value for key, _, value in pairs}


def _hit(hit: Hit) -> Node:
    call = ".".join(filter(None, [hit.call, hit.span_id]))
    address = location.url(ref=hit.trace_id or hit.sandbox_id, call=call)
    return row(
        tag("a", cut(hit.sandbox or "(no sandbox)"), href=address),
        clock(hit.time_ns),
        " ".join(filter(None, [hit.where, hit.access])),
        figure(f"{hit.count:,}"),
        tag("span.mono", hit.example),
    )


def _secret(client: Client) -> None:
    with st.form("secret", border=False, clear_on_submit=True):
        secret = st.text_input("The secret", type="password", autocomplete="off")
        is_asked = st.form_submit_button("Search", type="primary")
    if is_asked and secret.strip():
        # A second page would have to ask again, and so to keep the secret.
        answer = _ask(client, Search(secret, is_secret=True))
        _draw_answer(answer, answer.hits, None)
    else:
        advice = "Finds it redacted or not. It is not kept, shown, or put into the address."
        panel("hunt", tag("p.dim", advice))


def _sql(client: Client) -> None:
    with st.form("sql", border=False):
        st.text_area(
            "One SELECT", location.get("sql"), key=location.field("sql"), placeholder=_EXAMPLE
        )
        st.form_submit_button("Run", type="primary", on_click=location.url_updater("sql"))
    if not (query := location.get("sql")):
        examples = {
            "Count events": _EXAMPLE,
            "List tables": "SHOW TABLES",
            "Describe events": "DESCRIBE events",
        }
        links = (tag("a", name, href=location.here(sql=sql)) for name, sql in examples.items())
        panel("hunt", tag(".row", tag("span.dim", "It can only read. To begin:"), links))
        return
    with st.spinner("Running the query…"):
        columns, *rows = client.table(query)
    shown, pager = _paged(rows)
    body = (row(*(shorten(cell_text(v), parts.MAX_CELL_CHARS) for v in values)) for values in shown)
    heading = tag("tr", (tag("th", name) for name in columns))
    table = tag("table.free", tag("thead", heading), tag("tbody.mono", body))
    panel("hunt", tag("p.dim", count(len(rows), "row")), tag(".scroll", table), pager)
    _offer_csv([columns, *rows])


def _paged(rows: list[Any]) -> tuple[list[Any], Node | None]:
    offset = location.number("offset") or 0
    page = Page.of(rows, offset)
    return page.rows, parts.pager(page, offset)


def _offer_csv(rows: list[list[Any]]) -> None:
    content = functools.partial(as_csv, rows)
    st.download_button("Download CSV", content, "sandtrail.csv", "text/csv", on_click="ignore")
