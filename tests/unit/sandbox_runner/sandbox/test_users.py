import pytest

from sandtrail import SandtrailError
from sandtrail_runner.sandbox.users import User, user_in

PASSWD = b"""broken
ann:x:1000:100::/home/ann:/bin/sh
wraps:x:4294967296:1::/:/bin/sh
unchanged:x:4294967295:1::/:/bin/sh
minus:x:-1:1::/:/bin/sh
nul:x:5:5::/a\0B=c:/bin/sh
"""


def test_a_user_is_found_by_name_or_number_and_a_number_needs_no_entry():
    assert user_in(PASSWD, "ann") == user_in(PASSWD, "1000") == User(1000, 100, b"/home/ann")
    assert user_in(PASSWD, "77") == User(77, 77, b"/")


@pytest.mark.parametrize("name", ["broken", "wraps", "unchanged", "minus", "nul", "4294967296"])
def test_an_entry_that_the_kernel_would_read_otherwise_is_none(name):
    with pytest.raises(SandtrailError, match="no such user"):
        user_in(PASSWD, name)
