"""CSV that a spreadsheet cannot execute."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any, Final

from sandtrail.model.text import printable

# After a semicolon too, which is the separator in many countries.
_FORMULA: Final = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def cell_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses the encoding


def _inert(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    return _FORMULA.sub(r"\1'", printable(cell_text(value)))
