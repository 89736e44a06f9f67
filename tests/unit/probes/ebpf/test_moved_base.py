import random
from posixpath import join, relpath

import pytest

from sandtrail_probes.ebpf.moved_base import base_before


@pytest.mark.parametrize(
    ("after", "old", "new", "before"),
    [
        ("/w/new", "../old", "../new", "/w/old"),
        ("/w/new/in", "../../old/", "../../new", "/w/old/in"),
        ("/w/attic/old", "../old", "../attic/old", "/w/old"),
        ("/w/new/in", "/w/a/old", "../../../new", "/w/a/old/in"),
        ("/w/new", "../old", "../../new", None),
        ("/w/new", "../old", "/w/new", None),
        ("/w/here", "../a", "../b", "/w/here"),
        ("/w/here", "../a", "/tmp/b", "/w/here"),
    ],
)
def test_a_base_is_found_again_or_is_unknown(after, old, new, before):
    assert base_before(after, old, new, existed=False, hint=None) == before


def test_a_folder_that_was_there_has_not_moved():
    assert base_before("/w/a/a", "../x", "../a/a", existed=True, hint=None) == "/w/a/a"


def test_it_is_never_wrong_and_a_right_hint_always_tells():
    chance = random.Random(1)

    def path(names):
        return join("/w", *chance.choices(names, k=chance.randint(0, 2)))

    for _ in range(2000):
        old, new = join(path("pq"), "old"), join(path("pq"), chance.choice(["new", "x/old"]))
        inside, has_moved = path("st")[2:], chance.random() < 0.7
        before = old + inside if has_moved else path("pqst")
        after = new + inside if has_moved else before
        names = [
            chance.choice([name, join(relpath(name + "/..", before), name.rpartition("/")[2])])
            for name in (old, new)
        ]
        if all(name.startswith("/") for name in names):
            continue
        assert base_before(after, *names, existed=not has_moved, hint=before) == before
        assert base_before(after, *names, existed=not has_moved, hint=None) in (before, None)
