"""Started by `sandtrail`, which passes on the daemon's lock."""

import argparse
import logging
import sys
from pathlib import Path

from sandtrail.home.layout import Home
from sandtrail.home.listening import Address
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.daemon import serve


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--on-demand", action="store_true")
    parser.add_argument("--system", type=Path)
    for flag in ("--port", "--e2b-port"):  # once for each word of its address
        parser.add_argument(flag, action="append")
    arguments = parser.parse_args()
    logging.basicConfig(
        format=("%(asctime)s " if arguments.on_demand else "sandtrail: ") + "%(message)s"
    )
    tcp, e2b = (
        words and Address.from_words(words) for words in (arguments.port, arguments.e2b_port)
    )
    try:
        serve(Home.open(), on_demand=arguments.on_demand, tcp=tcp, e2b=e2b, system=arguments.system)
    except SandtrailError as error:
        logging.error("%s", error)
        sys.exit(2)


main()
