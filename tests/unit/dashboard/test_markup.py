from sandtrail_dashboard.markup import lines, tag


def test_content_is_flattened_and_escaped():
    node = tag("a.wide..dim", "\x1b", [None, (tag(".x") for _ in range(1))], title="\n", href=None)
    inner = ("div", {"class": "x"}, [])
    assert node == ("a", {"title": r"\n", "class": "wide dim"}, [r"\x1b", inner])


def test_lines_keep_only_their_line_breaks():
    assert lines("pre", "a\r\n\tb").children == ["a\\r\n    b"]
