import pytest

from sandtrail.model.backends import BACKENDS
from sandtrail_runner.backends.backend import Backend, backend_class


@pytest.mark.parametrize("name", BACKENDS)
def test_each_row_of_the_table_has_a_complete_class(name):
    found = backend_class(name)
    assert issubclass(found, Backend) and not found.__abstractmethods__
