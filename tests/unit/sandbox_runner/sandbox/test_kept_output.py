import pytest

from sandtrail.model.records import CUT_MARK
from sandtrail.record.redaction import Redactor
from sandtrail_runner.sandbox.kept_output import KeptOutput

TOKEN = b"ghp_" + b"madeUp0123" * 4
SMALL = 256 * 1024  # the limit among many calls


def kept(content, calls_running=99):
    output = KeptOutput(calls_running)
    for start in range(0, len(content), 65536):
        output.add(content[start : start + 65536])
    return output.text(Redactor(b"key"))


def test_ordinary_output_is_whole():
    content = "".join(f"{n} é\n" for n in range(300_000))
    assert kept(content.encode(), 1) == content


@pytest.mark.parametrize("size", [SMALL + 1, SMALL + 65536, 3 * SMALL])
def test_more_keeps_both_ends_and_says_so(size):
    text = kept(b"first" + b"." * (size - 9) + b"last")
    assert text.startswith("first") and text.endswith("last") and len(text) < SMALL + 100
    assert f"{CUT_MARK}{size:,} bytes" in text


@pytest.mark.parametrize("edge", [SMALL // 2, SMALL // 2 + 32768])
def test_a_secret_across_a_cut_leaves_no_part(edge):
    end = b" " * (edge - 20) + TOKEN
    assert "madeUp" not in kept(end + b" " * SMALL + TOKEN + b" " * (edge - 20))


def test_little_is_kept_of_what_is_no_text():
    assert len(kept(b"\0\xff" * 100_000, 1)) < 9000
