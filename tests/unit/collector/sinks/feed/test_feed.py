import pytest

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.sinks.feed.feed import Feed
from tests.unit.collector.sinks.receiver import SECRET


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"feed": "relative"}, "absolute path"),
        ({"feed": "/dev/null/x"}, "Not a directory"),
        ({"feed": f"http://127.0.0.1:{SECRET}"}, "URL must be"),
        ({"feed": f"http:///{SECRET}"}, "URL must be"),
        ({"feed": f"http://127.0.0.1/a {SECRET}"}, "URL must be"),
        ({"feed": f"http://me:{SECRET}@127.0.0.1/"}, "set feed_authorization"),
        ({"feed_authorization": f"{SECRET}\nX: y"}, "one line"),
        ({"feed_kinds": ["files"]}, "feed_kinds"),
        ({"feed_file_size": "big"}, "feed_file_size"),
        ({"feed_file_size": 0}, "4K or more"),
    ],
)
def test_bad_settings_fail_at_the_start(tmp_path, receiver, settings, words):
    with pytest.raises(SandtrailError, match=words) as raised:
        Feed(Home.open(tmp_path), Config(**{"feed": receiver.url} | settings), None)
    assert SECRET not in str(raised.value)
