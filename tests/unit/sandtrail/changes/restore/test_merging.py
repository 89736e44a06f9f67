import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.changes.restore.merging import merged


def text(letters):
    return letters and "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("one", "other", "result"),
    [
        ("Xbcd", "abcY", "XbcY"),
        ("Xbcd", "aYcd", "XYcd"),
        ("acd", "abcdY", "acdY"),
        ("XbcY", "Xbcd", "XbcY"),
        ("aXcd", "aYcd", None),
        ("ad", "abYd", None),
        ("abXcd", "abYcd", None),
    ],
    ids=["apart", "adjacent", "delete and add", "shared edit", "same line", "in a deletion", "same place"],
)  # fmt: skip
def test_two_edits_merge_in_either_order_unless_they_touch_the_same_lines(one, other, result):
    base, one, other = map(text, ("abcd", one, other))
    assert merged(base, one, other) == merged(base, other, one) == text(result)


def test_binary_content_merges_only_if_one_side_left_it_alone():
    assert merged(b"\0\na\nb\n", b"\0\nX\nb\n", b"\0\na\nY\n") is None
    assert merged(b"\0a", b"\0a", b"\0b") == b"\0b"


def test_a_line_is_not_glued_to_one_that_lost_its_newline():
    assert merged(b"a\nb\n", b"a\nb", b"a\nb\nc\n") is None


@given(st.lists(st.sampled_from(["keep", "one", "other"]), max_size=12))
def test_edits_of_different_lines_are_all_kept(owners):
    def version(*editors):
        lines = (
            f"{n} {owner * (owner in editors)}\nbetween {n}\n" for n, owner in enumerate(owners)
        )
        return "".join(lines).encode()

    assert merged(version(), version("one"), version("other")) == version("one", "other")
