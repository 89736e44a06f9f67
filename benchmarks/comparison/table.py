"""Takes the chosen rows' measurements in rounds, and prints them."""

import contextlib
import random
import shutil
import statistics
import sys
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from benchmarks.comparison import peers, revision, side
from benchmarks.comparison.rows import OF_PEERS, OF_THE_DATABASE, RECORDING, Row, Run
from benchmarks.measuring import spread

SIDES = ("old", "new")
# By run and side. A run with a gap is None.
Round = dict[tuple[Run, str | None], dict[str, Any] | None]
Figures = dict[str, list[float | None]]  # by side, one for each round


def compare(
    names: Collection[str], against: str, rounds: int, peer_rounds: int, events: int
) -> None:
    own = [row for row in RECORDING if row.name in names]
    of_peers = _installed([row for row in OF_PEERS if row.name in names])
    old = revision.installed(against)
    print(f"# old: {against}; new: the checkout. Medians of {rounds} rounds, with their range")
    with contextlib.ExitStack() as cleanup:
        new = cleanup.enter_context(side.started(Path(sys.executable), revision.CHECKOUT, None))
        uses_gvisor = any(row.run.backend == "gvisor" for row in own)
        runsc = new.ask("runsc") if uses_gvisor or set(names) & set(OF_THE_DATABASE) else None
        sides = {"old": cleanup.enter_context(side.started(old / "bin/python", old, runsc))}
        sides["new"] = new
        taken = [
            _take_round(own + of_peers * (number < peer_rounds), sides, number)
            for number in range(rounds if own else min(rounds, peer_rounds) * bool(of_peers))
        ]
        for row in own:
            _print_row(row, taken)
        for row in of_peers:
            _print_peer(row, taken[:peer_rounds])
        if own:
            dropped = sum(result is None for results in taken for result in results.values())
            print(f"runs dropped for a gap: {dropped}")
        _compare_databases(names, sides, rounds, events)


def _installed(rows: list[Row]) -> list[Row]:
    missing = {row.run.mode for row in rows if not shutil.which(row.run.mode)}
    for peer in sorted(missing):
        print(f"{peer} is missing, so its rows are left out: apt install {peer}")
    return [row for row in rows if row.run.mode not in missing]


def _key(run: Run, side_name: str) -> tuple[Run, str | None]:
    """The sides share their baselines, so an unrecorded sandbox is always the new code's."""
    if run.backend is None:
        return run, None
    return run, "new" if run.mode == "unrecorded" else side_name


def _take_round(rows: list[Row], sides: dict[str, side.Side], number: int) -> Round:
    started, results = time.monotonic(), {}
    runs = (run for row in rows for run in (row.run, row.baseline) if run)
    keys = list(dict.fromkeys(_key(run, name) for run in runs for name in SIDES))
    # In changing order, but what is compared stays close together, as the machine's speed drifts.
    random.Random(number).shuffle(keys)
    keys.sort(key=lambda key: (key[0].workload, ["gvisor", None, "bubblewrap"].index(key[0][0])))
    for run, name in keys:
        result = sides[name].ask("run", *run) if name else peers.run(run.mode, run.workload)
        known, _ = peers.KNOWN_CALLS.get(run.workload, (1, None))
        if name and result and run.mode != "unrecorded" and result["events"] < known:
            sys.exit(f"the {name} code recorded only {result['events']} events of {run}")
        results[run, name] = result
    print(f"round {number + 1} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return results


def _ratios(above: Iterable[float | None], below: Iterable[float | None]) -> list[float | None]:
    return [a / b if a and b else None for a, b in zip(above, below, strict=True)]


def _values(run: Run, name: str, figure: str, taken: list[Round]) -> list[float | None]:
    return [(results[_key(run, name)] or {}).get(figure) for results in taken]


def _print_row(row: Row, taken: list[Round]) -> None:
    figures = {name: _values(row.run, name, row.figure, taken) for name in SIDES}
    notes = {}
    for name in SIDES if row.baseline else ():
        baselines = _values(row.baseline, name, row.figure, taken)
        figures[name] = _ratios(figures[name], baselines)
        notes[name] = f" of {statistics.median(baselines):.2f} s"
    _print(row.name, row.title, figures, row.form, row.most, row.least, notes)


def _print(
    name: str,
    title: str,
    figures: Figures,
    form: str,
    most: float | None = None,
    least: float | None = None,
    notes: dict[str, str] | None = None,
) -> None:
    def shown(values: list[float | None], form: str) -> str:
        kept = [value for value in values if value is not None]
        return spread(kept, form) if kept else "no run without a gap"

    cells = [f"{s} {shown(figures[s], form)}{(notes or {}).get(s, '')}" for s in SIDES]
    cells.append(f"new to old {shown(_ratios(figures['new'], figures['old']), '×{:.2f}')}")
    if target := most or least:
        new = [value for value in figures["new"] if value is not None]
        met = new and (least or 0) <= statistics.median(new) <= (most or float("inf"))
        cells.append(f"target {form.format(target)}, {'met' if met else 'missed'}")
    print(f"{name}: {title}\n    {' | '.join(cells)}", flush=True)


def _print_peer(row: Row, taken: list[Round]) -> None:
    def of(run: Run, figure: str) -> list[Any]:
        return _values(run, "new", figure, taken)

    baselines = of(row.baseline, "seconds")
    ratios = _ratios(of(row.run, "seconds"), baselines)
    cells = [f"{spread(ratios)} of {statistics.median(baselines):.2f} s, in {len(taken)} rounds"]
    if None not in (admitted := of(row.run, "admitted")):
        cells.append(f"lost by its own count {spread(admitted, '{:,.0f}')}")
    if None not in (missing := of(row.run, "missing")):
        known, _ = peers.KNOWN_CALLS[row.run.workload]
        cells.append(f"missing of {known:,} known calls {spread(missing, '{:,.0f}')}")
    print(f"{row.name}: {row.title}\n    {' | '.join(cells)}", flush=True)


def _compare_databases(
    names: Collection[str], sides: dict[str, side.Side], rounds: int, events: int
) -> None:
    def in_turns(*question: object) -> Figures:
        figures: Figures = {name: [] for name in SIDES}
        for number in range(rounds):
            for name in SIDES[:: (-1) ** number]:
                figures[name].append(sides[name].ask("database", *question))
        return figures

    if "loading" in names:
        title = "journal to ClickHouse, events a second"
        _print("loading", title, in_turns("loading"), "{:,.0f}", least=500_000)
    if "search" in names or "search-growth" in names:
        few = in_turns("search", events)
        title = f"a file that one sandbox touched, among {events:,} events"
        _print("search", title, few, "{:.2f} s", most=0.3)
    if "search-common" in names:
        title = f"a file that every sandbox touched, among {events:,} events"
        _print("search-common", title, in_turns("search_common", events), "{:.2f} s", most=0.3)
    if "search-growth" in names:
        many = in_turns("search", 10 * events)
        growth = {name: _ratios(many[name], few[name]) for name in SIDES}
        title = f"`search` among {10 * events:,} events, against {events:,}"
        _print("search-growth", title, growth, "×{:.2f}", most=2)
