import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.store.server import Server


@pytest.mark.parametrize(
    "url",
    ["tcp://u:made-up@h", "https://u:made-up/x@h", "https://u:1#made-up@h", "https://h?made-up=1"],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(SandtrailError) as refusal:
        Server.at(url)
    assert "made-up" not in str(refusal.value)


def test_defaults_and_a_password_in_either_spelling():
    server = Server.at("https://u:a%2Fb@h")
    assert (str(server), server.password) == ("https://h:8443/sandtrail", "a/b")
    assert server.without_password("a/b or a%2Fb") == "[password] or [password]"
