from hypothesis import given, settings
from hypothesis import strategies as st

from sandtrail.summary.folding import fold_paths, short_path

NAMES = st.sampled_from(["a", "b", "c", "d", ".env", "x y", "\x1b[2J", "long" * 30])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda names: "/workspace/" + "/".join(names))


def files(folder, number):
    return [f"/workspace/{folder}/{n}" for n in range(number)]


def test_a_few_files_are_named_and_many_are_counted():
    paths = [*files("src", 2), *files("data/raw", 1200)]
    assert fold_paths(paths, lines=3, width=80) == ["src/0, src/1", "1,200 files under data/raw/"]


def test_a_credential_is_named_even_in_a_counted_folder():
    paths = [*files("src", 50), "/workspace/src/.env"]
    assert fold_paths(paths, lines=2, width=80) == ["src/.env", "51 files under src/"]


def test_a_folder_is_named_only_if_it_is_empty():
    paths = ["/workspace/d/", "/workspace/d/f", "/workspace/e/"]
    assert fold_paths(paths, lines=1, width=80) == ["d/f, e/"]


def test_what_does_not_fit_is_counted():
    (line,) = fold_paths([f"/workspace/file{n:03}" for n in range(100)], lines=1, width=60)
    assert line.endswith(f", and {100 - line.count('file')} more")


def test_a_name_cannot_pass_for_a_list():
    assert short_path("/workspace/a, b") == '"a, b"'
    assert (short_path("/workspace/"), short_path("/workspace2/a")) == ("./", "/workspace2/a")


@settings(max_examples=60)
@given(st.lists(PATHS, unique=True, max_size=40), st.integers(2, 5), st.integers(70, 120))
def test_any_paths_fit(paths, lines, width):
    folded = fold_paths(paths, lines=lines, width=width)
    assert bool(paths) <= len(folded) <= lines
    assert all(len(line) <= width and line.isprintable() for line in folded)
