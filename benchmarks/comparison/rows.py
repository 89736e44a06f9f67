"""The rows of the table: what each measures, against what, and its target."""

from typing import NamedTuple

from benchmarks.comparison.peers import PEERS


class Run(NamedTuple):
    """Rows that name the same run share it within a round."""

    backend: str | None  # None is no sandbox
    mode: str | None  # one of worker.MODES, or with no sandbox a peer
    workload: str


class Row(NamedTuple):
    name: str
    title: str
    run: Run
    baseline: Run | None = None  # without one, the figure is shown as it is
    figure: str = "seconds"
    form: str = "×{:.2f}"
    most: float | None = None
    least: float | None = None


def _overhead(
    name: str, backend: str, workload: str, most: float | None, mode: str = "recorded"
) -> Row:
    title = f"{mode}, against the same sandbox unrecorded"
    runs = Run(backend, mode, workload), Run(backend, "unrecorded", workload)
    return Row(f"{name}-{workload}", title, *runs, most=most)


def _recorder(name: str, backend: str, least: int) -> list[Row]:
    rates = [
        Row(
            f"recorder-{name}-{workload}", "events a second of the recorder's CPU",
            Run(backend, "recorded", workload), figure="rate", form="{:,.0f}", least=target,
        )
        for workload, target in (("coding", least), ("storm", None), ("unique", None))
    ]  # fmt: skip
    memory = Row(
        f"recorder-{name}-idle", "the recorder's memory when idle",
        Run(backend, "recorded", "coding"), figure="idle", form="{:.0f} MB", most=60,
    )  # fmt: skip
    return [*rates, memory]


RECORDING = [
    Row(
        "gvisor-whole", "`coding` recorded and guarded, against no sandbox",
        Run("gvisor", "guarded", "coding"), Run(None, None, "coding"), most=2.0,
    ),
    _overhead("gvisor", "gvisor", "coding", 1.25),
    _overhead("gvisor", "gvisor", "storm", 2.5),
    _overhead("gvisor", "gvisor", "unique", None),
    _overhead("ebpf", "bubblewrap", "coding", 1.15, "guarded"),
    _overhead("ebpf", "bubblewrap", "spawn", 1.10),
    _overhead("ebpf", "bubblewrap", "storm", 1.4),
    _overhead("ebpf", "bubblewrap", "unique", None),
    *_recorder("gvisor", "gvisor", 150_000),
    *_recorder("ebpf", "bubblewrap", 250_000),
]  # fmt: skip
OF_PEERS = [
    Row(f"{peer}-{load}", "against no sandbox", Run(None, peer, load), Run(None, None, load))
    for peer in PEERS
    for load in ("coding", "spawn", "storm")
]
OF_THE_DATABASE = ["loading", "search", "search-common", "search-growth"]

NAMES = [row.name for row in RECORDING + OF_PEERS] + OF_THE_DATABASE
GROUPS = {
    "recording": [row.name for row in RECORDING],
    "recording-targets": [row.name for row in RECORDING if row.most or row.least],
    "unique": [name for name in NAMES if name.endswith("-unique")],
    "peers": [row.name for row in OF_PEERS],
    "database": OF_THE_DATABASE,
    **{
        prefix: [name for name in NAMES if name.startswith(f"{prefix}-")]
        for prefix in ("gvisor", "ebpf", "recorder", *PEERS)
    },
}
