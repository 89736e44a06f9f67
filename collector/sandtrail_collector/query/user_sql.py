"""Runs a user's SQL so that it can neither write, nor read the host's files, nor connect.

The embedded engine has no users to grant rights to, and its read-only mode still allows `file()`
and `INTO OUTFILE`. So the engine first rewrites the query in its own canonical form, that form is
checked, and it alone is run: as a subquery, in read-only mode. A server is treated alike, whatever
rights its user has, and its other databases are barred too.
"""

import re
from typing import Final

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.failures import LOGIN_CODES, code_of

MAX_QUERY_CHARS: Final = 100_000
_LIMITS: Final = {
    "max_execution_time": 60,
    "max_memory_usage": 2 * 2**30,
    "max_result_rows": 1_000_000,
    "max_result_bytes": 256 * 2**20,
    "output_format_json_quote_denormals": 1,  # or nan and inf would read as null
    "date_time_output_format": "iso",
}
# Functions are barred by the engine's own categories, so that a new one is barred until examined.
# Aggregate and window functions see only their rows, and 26.3 gives many of them no category.
_BARRED_FUNCTIONS: Final = """
    WITH risky AS (
        SELECT name FROM system.functions WHERE toString(categories) = 'Machine Learning'
            OR NOT is_aggregate AND (toString(categories) IN (
                'Other', 'AI', 'Introspection', 'Internal', 'Dictionary', 'Embedded Dictionary'
            ) OR (toString(categories) = '' AND alias_to = ''))
    )
    SELECT lower(name) || call FROM (
        SELECT name, alias_to, '' AS call FROM system.functions
        WHERE name IN risky OR alias_to IN risky
        UNION ALL SELECT name, '', '(' FROM system.table_functions
    ) WHERE NOT match(if(alias_to = '', name, alias_to), {harmless:String})
"""
_HARMLESS: Final = (
    r"^(numbers|zeros|generate_?[sS]eries|bar|transform|formatReadable.*|version|toTypeName|digits"
    r"|countDigits|neighbor|running.*|rowNumberIn.*|currentUser|currentDatabase|hostName|byteSize"
    r"|revision|materialize|ignore|parse(ReadableSize.*|TimeDelta)|finalizeAggregation"
    r"|caseWithExpression)$"
)
_SYSTEM_TABLES: Final = ("functions", "one", "numbers")
_CATALOGUE: Final = ("tables", "columns")  # on a server, they describe other databases too
_OTHER_DATABASES: Final = (
    "SELECT name FROM system.databases WHERE name NOT IN (currentDatabase(), 'system')"
)
# Not the query's fault: no answer, a refused login, or a replica that has lost its Keeper.
_OUTAGE_CODES: Final = (None, *LOGIN_CODES, 225, 242, 372, 999)
_TOKEN: Final = re.compile(
    r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*"|\w+|\S""", re.DOTALL
)
_OWN_TABLES: Final = "SELECT name FROM system.tables WHERE database = currentDatabase()"
_OWN_COLUMNS: Final = (
    "SELECT name, type FROM system.columns WHERE database = currentDatabase() AND table = '{}' "
    "AND default_kind != 'EPHEMERAL'"
)


def run_user_sql(store: Store, query: str) -> bytes:
    """Return JSON arrays, one a line: the columns' names, then the rows."""
    if not query.strip() or len(query) > MAX_QUERY_CHARS:
        raise SandtrailError(f"give one SELECT of up to {MAX_QUERY_CHARS:,} characters")
    system_tables = _SYSTEM_TABLES if store.server else _SYSTEM_TABLES + _CATALOGUE
    try:
        with store.client() as client:
            checked = _checked(client, query.removeprefix("\ufeff"), system_tables)
        return store.select_read_only(checked, _LIMITS, "JSONCompactEachRowWithNames")
    except ClickHouseError as error:
        if store.server and code_of(error) in _OUTAGE_CODES:
            raise store.failure(error) from None
        raise SandtrailError(f"ClickHouse refused the query: {_gist(str(error))}") from error


def _checked(client: Client, query: str, system_tables: tuple[str, ...]) -> str:
    # As hexadecimal, so that no quoting rule comes into play on the way in or out.
    formatted = client.command(
        f"SELECT hex(formatQuerySingleLine(unhex('{query.encode().hex()}')))"
    )
    canonical = bytes.fromhex(str(formatted)).decode(errors="replace")
    if canonical == "SHOW TABLES":
        return _OWN_TABLES
    if described := re.fullmatch(r"DESCRIBE TABLE (\w+)", canonical):
        return _OWN_COLUMNS.format(described[1])
    tokens = _TOKEN.findall(canonical)
    if next((token for token in tokens if token != "("), "") not in ("SELECT", "WITH"):
        raise SandtrailError("`sql` only reads: give a SELECT, DESCRIBE or SHOW TABLES")
    rows = client.query(_BARRED_FUNCTIONS, {"harmless": _HARMLESS}).result_rows
    barred = {name for (name,) in rows}
    _check_databases(tokens, {name for (name,) in client.query(_OTHER_DATABASES).result_rows})
    names = [token.strip('`"') for token in tokens]
    for before, name, after, next_name in zip(
        ["", *names], names, [*names[1:], ""], [*names[2:], "", ""], strict=False
    ):
        # Even a bare name can be a function: arrayMap(file, [...]).
        is_barred = name.lower() in barred and (after == "(" or before != "AS")
        if is_barred or name.lower() + after in barred or name in ("OUTFILE", "SETTINGS"):
            raise _refusal(f"the function or clause {name}; if it is an alias, rename it")
        if name.lower() == "system" and after == "." and next_name not in system_tables:
            raise _refusal(f"system.{next_name}")
    return f"SELECT * FROM ({canonical})"


def _check_databases(tokens: list[str], others: set[str]) -> None:
    for token, after in zip(tokens, [*tokens[1:], ""], strict=True):
        name = token[1:-1] if token[0] in '`"' else token
        # An escaped name cannot be compared, and a quoted one may hold its table too.
        is_other = after == "." and (name in others or "\\" in name)
        if is_other or ("." in name and name.partition(".")[0] in others):
            raise _refusal(f"the database {name}; if it is an alias, rename it")


def _refusal(what: str) -> SandtrailError:
    return SandtrailError(f"`sql` reads only Sandtrail's own tables, and does not allow {what}")


def _gist(message: str) -> str:
    noise = r"^Received .*?response: |Code: \d+\. |DB::Exception: |\((version|for url) .*"
    gist = re.sub(noise, "", message.partition("\n")[0])
    return re.split(r"\.? (?:In scope|: In scope|Expected one of)", gist)[0][:400].strip()
