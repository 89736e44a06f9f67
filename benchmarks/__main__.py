"""Prints the manual's performance figures. It needs root."""

import argparse
import subprocess
import sys
import textwrap

from benchmarks.comparison import rows, table

BASELINE = "11d27a5"  # the last revision whose recorder was all Python
# These measure only the checkout, each in a module of its own.
OTHERS = {
    "guard": ["guard"],
    "guard-bubblewrap": ["guard", "--backend=bubblewrap", "coding", "storm"],
    **{name: [name] for name in ("start", "containers", "storage", "soak")},
    **{name: [name] for name in ("service", "answers", "long_runs", "gateway", "dashboard")},
    **{name: [name] for name in ("transfer", "scaling")},
}
NAMES = {"rows, old code beside new": rows.NAMES, "groups of rows": rows.GROUPS, "others": OTHERS}


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return number


def parse_arguments() -> argparse.Namespace:
    lists = (f"{title}: {', '.join(names)}" for title, names in NAMES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n\n".join(textwrap.fill(text, break_on_hyphens=False) for text in lists),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="what to measure (everything)")
    add("--against", default=BASELINE, metavar="REVISION", help="the old code (%(default)s)")
    add("--rounds", type=positive, default=5, help="for each row (%(default)s)")
    add("--peer-rounds", type=positive, default=2, help="of those, with the peers (%(default)s)")
    add("--events", type=positive, default=10_000_000, help="to search among (%(default)s)")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names).difference(*NAMES.values()):
        parser.error(f"there is no benchmark {min(unknown)}; --help lists them")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    names = arguments.names or [*rows.NAMES, *OTHERS]
    if chosen := {row for n in names if n not in OTHERS for row in rows.GROUPS.get(n, [n])}:
        rounds = arguments.rounds, arguments.peer_rounds
        table.compare(chosen, arguments.against, *rounds, arguments.events)
    failed = []
    for name in filter(OTHERS.__contains__, names):
        print(f"# {name}", flush=True)
        module, *options = OTHERS[name]
        if subprocess.run([sys.executable, "-um", f"benchmarks.{module}", *options]).returncode:
            failed.append(name)
    sys.exit(f"these failed: {', '.join(failed)}" if failed else 0)


main()
