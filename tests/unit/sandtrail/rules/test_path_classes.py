"""A path's class says what `re` says, whichever engine gave the answer."""

import random
import re
import sys
import warnings

import pytest

from sandtrail.rules import losses
from sandtrail.rules.candidates import Narrowing
from sandtrail.rules.checks import leaves_of
from sandtrail.rules.files import default_rules
from sandtrail.rules.path_classes import PathClasses
from sandtrail.summary import noise
from sandtrail_runner.workspace import stakes


def check(patterns, paths):
    """Returns the patterns that matched."""
    classes, matched = PathClasses(patterns), set()
    patterns = [*filter(classes.tells_of, patterns)]
    searches = {pattern: re.compile(pattern).search for pattern in patterns}
    for path in paths:
        found, expected = classes.of(path), {p for p in patterns if searches[p](path)}
        assert found.patterns.intersection(patterns) == expected, path
        assert found.is_sensitive == noise.is_sensitive(path), path
        matched |= expected
    return matched


def test_the_default_rules_and_the_names_of_credentials():
    checks = [check for rule in default_rules() for check in (rule.when, rule.after) if check]
    leaves = [leaf for each in checks for leaf in leaves_of(each) if leaf.how == "matches"]
    patterns = [leaf.value for leaf in leaves if leaf.fact in ("path", "written", "target")]
    patterns += [losses.DATABASE.pattern, *noise.SENSITIVE_PATTERNS]
    chance, paths = random.Random(1), []
    for pattern in patterns:  # a path is made of one pattern's own words, so that it comes close
        words = [*re.findall(r"[\w./-]+", pattern.replace("\\", "")), "/", "a", "1"]
        for _ in range(100):
            start = chance.choice(["", "/", "/workspace/", "/home/agent/", "/etc/", "/usr/"])
            path = start + "".join(chance.choices(words, k=chance.randrange(1, 4)))
            paths.append(chance.choice([path] * 6 + [path.upper(), f"{path}\n", f"/é{path}"]))
    assert len(check(patterns, paths)) > len(set(patterns)) / 2


def test_no_pattern_that_the_recorder_relies_on_is_left_out():
    relied_on = [*noise.SENSITIVE_PATTERNS, *stakes._PATTERNS]
    assert all(map(PathClasses(relied_on).tells_of, relied_on))


_ATOMS = [
    *"aAbk1/_ .^$]}-é", r"\.", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\b", r"\B", r"\A", r"\Z",
    r"\\", r"\x41", r"\101", r"\u212a", "\u212a", "[aA]", "[^a]", "[]a]", "[a-]", r"[^\W_]", "[Z-a]",
    "[[:alpha:]]", "{", "{a}",
]  # fmt: skip
_REPEATS = [""] * 12 + ["*", "+", "?", "*?", "++", "{2}", "{,2}", "{1,}", "{0}", "{1, 2}"]
_GROUPS = ["(", "(?:", "(?:", "(?i:", "(?i:", "(?-i:", "(?s:", "(?m:", "(?=", "(?!", "(?>"]


def any_pattern(chance, depth=2):
    def piece():
        if depth and chance.random() < 0.25:
            return chance.choice(_GROUPS) + any_pattern(chance, depth - 1) + ")"
        return chance.choice(_ATOMS) + chance.choice(_REPEATS)

    counts = chance.choices([1, 1, 2, 3], k=chance.choice([1, 1, 2, 3]))
    return "|".join("".join(piece() for _ in range(count)) for count in counts)


@pytest.mark.parametrize("seed", range(8))
def test_generated_patterns(seed):
    chance, patterns = random.Random(seed), []
    letters = [*"aaAAbBkK1/_ .]{},2\\-" * 3, "\n", "é", "\udcff", "\x1c"]
    paths = ["".join(chance.choices(letters, k=chance.randrange(6))) for _ in range(150)]
    with warnings.catch_warnings(action="ignore"):  # of a possible nested set
        while len(patterns) < 200:
            pattern = chance.choice(["", "", "", "(?i)", "(?x)", "(?a)"]) + any_pattern(chance)
            try:
                patterns.append(re.compile(pattern).pattern)
            except re.error:
                continue
        assert len(check(patterns, paths)) > 15


@pytest.mark.parametrize(
    "pattern",
    ["a|(?i:a)", "(?i:a)b|ac", "a{,2}b", r"a\\Z", r"a\Z", r"(a)\1", "a{02}", "a{1,02}b"],
)
def test_a_pattern_that_re2_may_read_otherwise(pattern):
    assert check([pattern, "a"], ["a", "A", "aa", "Ab", "Ac", "aab", "a\\Z", "a\n", "a{02}"])


def test_long_paths_are_not_kept():
    narrowing, path = Narrowing([], []), "/" + "a" * 5000
    holders = sys.getrefcount(path)
    assert narrowing.class_of(path) is narrowing.class_of("/b")
    assert sys.getrefcount(path) == holders
