from types import SimpleNamespace

from sandtrail_dashboard import location


class QueryParams(dict):
    def to_dict(self):
        return dict(self)

    def from_dict(self, fields):
        self.clear()
        self.update(fields)


def test_a_filter_updates_the_url_only_until_a_link_is_followed(monkeypatch):
    state, url = {}, QueryParams(page="findings", offset="50")
    monkeypatch.setattr(location, "st", SimpleNamespace(session_state=state, query_params=url))
    update = location.url_updater("q")
    state[location.field("q")] = "typed"
    update()
    assert url == {"page": "findings", "q": "typed"}

    location.go("?page=records&offset=50")
    update()
    assert url == {"page": "records", "offset": "50"}
