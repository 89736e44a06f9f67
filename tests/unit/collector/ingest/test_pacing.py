from sandtrail_collector.ingest.pacing import MAX_BACKLOG_BYTES, MAX_WAIT_SECONDS, Pacing


def test_loading_waits_only_while_the_journals_grow():
    pacing = Pacing(lambda: 0)
    assert [pacing.can_wait(size) for size in (0, 5, 9, 9, 0)] == [False, True, True, False, False]


def test_the_backlog_is_bounded_in_size_and_age():
    now = [0]
    pacing = Pacing(lambda: now[0])
    assert not pacing.can_wait(MAX_BACKLOG_BYTES)
    assert pacing.can_wait(1)
    now[0] = MAX_WAIT_SECONDS
    assert not pacing.can_wait(2)
    assert pacing.can_wait(1)
