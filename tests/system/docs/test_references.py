"""The reference pages name exactly what there is."""

import json
import re
from typing import get_args

from sandtrail import Client
from sandtrail.home.config import Config
from sandtrail.model.events import GapCode
from sandtrail_collector.ingest.rows import UNCODED
from tests.unit.docs.pages import names_in, sections_of


def first_column(page, heading):
    return sorted(name for row in sections_of(page)[heading] for name in names_in(row[0]))


def test_tables_and_columns(stage):
    query = """SELECT table, arraySort(groupArray(name)) AS names FROM system.columns
        WHERE database = currentDatabase() AND default_kind != 'EPHEMERAL' GROUP BY table"""
    status, output = stage.shell(f'sandtrail sql --json "{query}"')
    assert status == 0, output
    sections = sections_of("reference/tables.md")
    own = sections.pop("The daemon's own")
    documented = {names_in(row[0])[0]: sorted(names_in(row[1])) for row in own}
    documented |= {
        heading.strip("`"): first_column("reference/tables.md", heading) for heading in sections
    }
    assert documented == {r["table"]: r["names"] for r in map(json.loads, output.splitlines())}


def test_configuration_keys():
    documented = set(first_column("reference/configuration.md", "Keys"))
    assert documented - {"endpoint", "protocol"} == set(Config.__struct_fields__)  # of [otlp]


def test_metrics(reader):
    client = Client(home=reader.home)
    client.sandboxes()  # some are there only once the database is open
    with client._http.request("GET", "/metrics") as answer:
        served = re.findall(r"# TYPE sandtrail_(\w+)", answer.read().decode())
    assert first_column("reference/metrics.md", "Names") == sorted(served)


def test_gap_codes():
    documented = first_column("reference/metrics.md", "Gap codes")
    assert documented == sorted([*get_args(GapCode), UNCODED])
