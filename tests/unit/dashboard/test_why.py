from sandtrail_dashboard.views.why import marked


def pieces(excerpt, names):
    return [(node.tag, *node.children) for node in marked(excerpt, names).children]


def test_the_longest_name_is_marked_in_any_case_and_never_as_a_pattern():
    assert pieces("rm Data/a.db\naxdb", ["a.db", "data/a.db", "(", ""]) == [
        ("span", "rm "), ("mark", "Data/a.db"), ("span", "\naxdb"),
    ]  # fmt: skip
    assert pieces("plain", []) == [("span", "plain")]
