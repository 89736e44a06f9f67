import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.options.checks import Mount
from sandtrail.options.network import NetworkOptions, Secret
from sandtrail.options.sandbox import Children, checked_options
from sandtrail_runner.admission.narrowing import narrowed_network
from sandtrail_runner.sandbox.child_requests import child_options, parse_words


def parent_options():
    options = checked_options(workspace="/usr", memory="1G", pids=50, env={"A": "1"})
    options.mounts = [Mount("/opt", "/ro", True), Mount("/usr/lib", "/inside")]
    secrets = [Secret("KEY", "api.example.com", "made-up-key")]
    options.network = NetworkOptions(False, ["*.example.com:443", "0.0.0.0/0"], [], secrets)
    options.children = Children(4, 1)
    return options


def test_a_child_gets_only_what_it_asks_for_and_its_parent_has():
    def child(words):
        return child_options(parse_words(["create", *words.split()]), parent_options(), 4)

    plain = child("")
    assert (plain.network, plain.mounts, plain.env, plain.memory, plain.pids) == (
        None,
        [],
        {},
        2**30,
        50,
    )
    narrow = child("--mount /ro --secret KEY --memory 100M --allow a.example.com:443")
    assert narrow.mounts == [Mount("/opt", "/ro", True)] and narrow.memory == 100 * 2**20
    assert narrow.network.secrets[0].value == "made-up-key"
    assert child("--allow *.example.com:443").network.inspect == ["api.example.com:443"]
    for words in [
        "--memory 2G", "--pids 51", "--mount /etc", "--mount /ro/sub", "--mount /inside", "--network open",
        "--allow example.org", "--allow a.example.com", "--allow 10.0.0.1", "--secret OTHER",
        "--children 1", "--children -1",
    ]:  # fmt: skip
        with pytest.raises(AccessError):
            child(words)
    with pytest.raises(AccessError):
        narrowed_network(
            NetworkOptions(False, ["10.0.0.1"], [], []), NetworkOptions(True, [], [], []), ""
        )


FLAGS = "run create exec stop -- --mount --allow --secret --env --memory --cpus --pids --children --timeout -h /ro KEY nan 1"


@given(st.lists(st.sampled_from(FLAGS.split()) | st.text(max_size=8), max_size=8))
def test_any_words_give_a_narrower_child_or_a_clear_error(words):
    try:
        asked = parse_words(["run", *words])
        child = child_options(asked, parent_options(), 4)
    except SandtrailError:
        return
    assert child.memory <= 2**30 and child.pids <= 50 and all(m.read_only for m in child.mounts)
