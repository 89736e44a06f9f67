"""Runs a user's SQL so that it can neither write, nor read the host's files, nor connect.

The embedded engine has no users to grant rights to, and its read-only mode still allows `file()`
and `INTO OUTFILE`. So the engine first rewrites the query in its own canonical form, that form is
checked, and it alone is run: as a subquery, in read-only mode.
"""

import contextlib
import re
from typing import Final

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail.errors import SandtrailError
from sandtrail_collector.store import Store

MAX_QUERY_CHARS: Final = 100_000
_LIMITS: Final = {
    "max_execution_time": 60,
    "max_memory_usage": 2 * 2**30,
    "max_result_rows": 1_000_000,
    "max_result_bytes": 256 * 2**20,
    "date_time_output_format": "iso",
    "readonly": 1,  # last, because it bars further settings
}
_TABLE_FUNCTIONS: Final = {"numbers", "zeros", "generate_series", "generateseries"}
_BARRED_FUNCTIONS: Final = re.compile(
    r"(?i:file|filesystem\w*|catboost\w*|hasColumnInTable|generateSerialID|showCertificate"
    r"|getServerSetting|eval)|ai[A-Z]\w*"
)
_BARRED_TABLES: Final = re.compile(r"(?i:system)\.(?!(?:tables|columns|functions|one|numbers)$)")
_TOKEN: Final = re.compile(
    r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*"|\w+|\S""", re.S
)
_STAND_INS: Final = {"SHOW TABLES": "SELECT name FROM system.tables WHERE database = 'sandtrail'"}


def run_user_sql(store: Store, query: str) -> bytes:
    """JSON arrays, one a line: the columns' names, then the rows."""
    if not query.strip() or len(query) > MAX_QUERY_CHARS:
        raise SandtrailError(f"give one SELECT of up to {MAX_QUERY_CHARS:,} characters")
    try:
        with contextlib.closing(store.connect()) as client:
            checked = _checked(client, query.removeprefix("\ufeff"))
            for name, value in _LIMITS.items():
                client.command(f"SET {name} = '{value}'")
            return client.raw_query(checked, fmt="JSONCompactEachRowWithNames")
    except ClickHouseError as error:
        raise SandtrailError(f"ClickHouse refused the query: {_gist(str(error))}") from error


def _checked(client: Client, query: str) -> str:
    # As hexadecimal, so that no quoting rule comes into play on the way in or out.
    formatted = client.command(
        f"SELECT hex(formatQuerySingleLine(unhex('{query.encode().hex()}')))"
    )
    canonical = bytes.fromhex(str(formatted)).decode(errors="replace")
    canonical = _STAND_INS.get(canonical, canonical)
    tokens = _TOKEN.findall(canonical)
    if next((t for t in tokens if t != "("), "") not in ("SELECT", "WITH", "DESCRIBE"):
        raise SandtrailError("`sql` only reads: give a SELECT, DESCRIBE or SHOW TABLES")
    for index, token in enumerate(tokens):
        name, before = token.strip('`"'), tokens[max(0, index - 2) : index]
        is_called = tokens[index + 1 : index + 2] == ["("] or "APPLY" in before
        if token in ("OUTFILE", "SETTINGS") or (is_called and _BARRED_FUNCTIONS.fullmatch(name)):
            raise _refusal(name)
    wrapped = f"SELECT * FROM ({canonical})"
    tree = client.raw_query(f"EXPLAIN AST {wrapped}", fmt="TSVRaw").decode(errors="replace")
    for function in re.findall(r"^ *TableExpression .*\n *Function (\S*)", tree, re.MULTILINE):
        if function.lower() not in _TABLE_FUNCTIONS:
            raise _refusal(f"{function}()")
    for table in re.findall(r"^ *(?:Table)?Identifier (\S*)", tree, re.MULTILINE):
        if _BARRED_TABLES.match(table):
            raise _refusal(table)
    return wrapped


def _refusal(what: str) -> SandtrailError:
    return SandtrailError(f"`sql` reads Sandtrail's own tables and nothing else, so not: {what}")


def _gist(message: str) -> str:
    gist = re.sub(r"Code: \d+\. |DB::Exception: |\(version .*", "", message.partition("\n")[0])
    return re.split(r"\.? (?:In scope|: In scope|Expected one of)", gist)[0][:400].strip()
