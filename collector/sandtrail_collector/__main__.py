"""Started by `sandtrail`, which passes on the daemon's lock."""

import argparse
import logging
import sys

from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail_collector.daemon import serve


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--on-demand", action="store_true")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    logging.basicConfig(
        format=("%(asctime)s " if arguments.on_demand else "sandtrail: ") + "%(message)s"
    )
    try:
        serve(Home.open(), on_demand=arguments.on_demand, host=arguments.host, port=arguments.port)
    except SandtrailError as error:
        logging.error("%s", error)
        sys.exit(2)


main()
