import contextlib

from sandtrail.home.layout import Home
from sandtrail.record.contents import Contents


def test_a_running_recorder_keeps_the_contents_that_no_journal_names(tmp_path):
    home = Home.open(tmp_path)
    with contextlib.closing(Contents(home)) as earlier:
        found, loose = (earlier.put(text)[0] for text in (b"found", b"loose"))
        earlier.commit()
    (tmp_path / "large").write_bytes(b"large")
    with contextlib.closing(Contents(home)) as sweeper:
        with contextlib.closing(Contents(home)) as recorder:
            assert recorder.put(b"found") == (found, False)
            large, _ = recorder.adopt(tmp_path / "large")
            sweeper.sweep(set)
        assert [sweeper.get(d) for d in (found, large, loose)] == [b"found", b"large", None]
        sweeper.sweep(set)
        assert sweeper.sizes() == {}
    assert list((home.path / "leases").iterdir()) == []
