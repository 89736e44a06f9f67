from types import SimpleNamespace

import pytest

from sandtrail_dashboard import location


@pytest.fixture
def state(monkeypatch):
    monkeypatch.setattr(location, "st", SimpleNamespace(session_state={}))
    return location.st.session_state


def test_a_filter_updates_the_url_only_until_a_link_is_followed(state):
    location.arrive(1, "?page=findings&offset=50")
    update = location.url_updater("q")
    state[location.field("q")] = "typed"
    update()
    assert location.place() == (1, "?page=findings&q=typed", True)

    location.arrive(2, "?page=records&offset=50")
    update()
    assert location.here() == "?page=records&offset=50"


def test_a_late_or_repeated_report_undoes_nothing(state):
    location.arrive(2, "?page=findings")
    location.rewrite("?page=findings&q=typed")
    location.arrive(2, "?page=findings")
    location.arrive(1, "?page=live")
    assert location.here() == "?page=findings&q=typed"
