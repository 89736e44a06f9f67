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
    parser.add_argument("address", nargs="*")
    arguments = parser.parse_args()
    logging.basicConfig(
        format=("%(asctime)s " if arguments.on_demand else "sandtrail: ") + "%(message)s"
    )
    tcp = Address.from_words(arguments.address) if arguments.address else None
    try:
        serve(Home.open(), on_demand=arguments.on_demand, tcp=tcp, system=arguments.system)
    except SandtrailError as error:
        logging.error("%s", error)
        sys.exit(2)


main()
