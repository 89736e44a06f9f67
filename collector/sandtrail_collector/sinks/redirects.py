"""Keeps a POST from being redirected."""

import urllib.request


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and pass for delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None
