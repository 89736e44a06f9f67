import pytest

from sandtrail.options.network_policy import HOST_ALIAS
from tests.support import assert_one_clear_line


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allow=https://example.com/"], "only the host"),
        (["--allow=*"], "--network open"),
        (["--allow=example.com:99999"], "1 to 65535"),
        (["--allow=10.0.0.1/8"], "host bits"),
        (["--allow=2001:db8::1"], "IPv4 only"),
        (["--allow=localhost:5432"], HOST_ALIAS),
        (["--network=host"], "none or open"),
        (["--secret=NO_SUCH_KEY@example.com"], "export it"),
        (["--secret=HOME@example.com", "--env=HOME"], "into the sandbox"),
    ],
)
def test_a_bad_network_option(sandtrail, options, words):
    assert_one_clear_line(sandtrail("run", *options, "--", "true"), 125, words)
