from sandtrail_collector.store.positions import Positions


def test_kinds_and_prefixes_keep_positions_apart(tmp_path):
    plain, feed = Positions(tmp_path / "f"), Positions(tmp_path / "f", "feed x ")
    plain.set("events", "a", 5)
    feed.set_together({("events", "a"): 2, ("action", "b"): 1})
    assert (plain.get("events", "a"), plain.get("feed x events", "a")) == (5, 2)
    feed.forget("events")
    assert (feed.get("events", "a"), feed.of("action"), plain.of("events")) == (
        None,
        {"b": 1},
        {"a": 5},
    )
