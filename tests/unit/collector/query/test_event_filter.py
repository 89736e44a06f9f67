import re

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import FILE_KINDS
from sandtrail_collector.query.event_filter import expand_kinds, glob_to_regex


def test_a_family_stands_for_its_kinds():
    assert expand_kinds(["File.*, gap"]) == expand_kinds(["file", "gap"]) == [*FILE_KINDS, "gap"]
    with pytest.raises(SandtrailError, match="no event has the kind 'fil'"):
        expand_kinds(["fil"])


@pytest.mark.parametrize(
    ("glob", "match", "other"),
    [
        ("*.py", "/w/d/a.py", "/w/apy"),
        ("a.py", "/w/a.py", "/w/data.py"),
        ("/w/?", "/w/\n", "/x/w/a"),
        ("[a-c]", "/b", "/-"),
        ("[!a]", "/b", "/a"),
        ("a(b[", "/a(b[", "/ab"),
    ],
)
def test_globs(glob, match, other):
    assert [path for path in (match, other) if re.search(glob_to_regex(glob), path)] == [match]
