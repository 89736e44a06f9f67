import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from sandtrail_dashboard.spreadsheet import as_csv


@given(st.lists(st.text('=+-@;," \t\r\na1\uff1d'), min_size=1), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_whatever_the_separator(cells, separator):
    text = as_csv([cells]).decode("utf-8-sig")
    (row,) = csv.reader(io.StringIO(text), delimiter=separator)
    assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in row)
