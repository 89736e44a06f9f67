"""An HTTP endpoint that takes JSON lines."""

import re
import urllib.parse
from collections.abc import Sequence
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.sinks.http_client import DisconnectedError, HttpClient, StatusError
from sandtrail_collector.sinks.runner import DeliveryError, LastingError

# Web firewalls answer 403 or 406 to a body that they dislike, and careless parsers 500.
_ABOUT_THE_BODY: Final = (400, 403, 406, 409, 422, 500)


class RefusedError(DeliveryError):
    """The receiver may object to these lines, and still accept others."""


class TooLargeError(RefusedError):
    """The receiver may accept a smaller batch."""


class Endpoint:
    def __init__(self, url: str, authorization: str | None) -> None:
        self.identity = url  # may hold a credential
        self._client = HttpClient(url, _checked_host(url))
        self._headers = {"Content-Type": "application/x-ndjson"}
        if authorization := (authorization or "").strip():
            if not re.fullmatch(r"[ -~]+", authorization):
                raise SandtrailError("feed_authorization must be one line of ASCII text")
            self._headers["Authorization"] = authorization

    def send(self, lines: Sequence[bytes]) -> None:
        try:
            self._client.post(b"".join(lines), self._headers)
        except DisconnectedError as error:  # some hang up on a large body before their 413 is read
            raise RefusedError(str(error)) from None
        except StatusError as error:
            if error.status == 413:
                raise TooLargeError(str(error)) from None
            if error.status in _ABOUT_THE_BODY:
                raise RefusedError(str(error)) from None
            if error.status == 401:
                raise LastingError(f"{error}; check feed_authorization") from None
            if error.status in (404, 405, 410):
                raise LastingError(str(error)) from None
            raise


def _checked_host(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0
        is_valid = is_valid and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url):
        raise SandtrailError(
            "the feed's URL must be http://HOST[:PORT]/… or https://…, in ASCII and without spaces"
        )
    if "@" in parts.netloc:
        raise SandtrailError("the feed's URL must hold no user or password; set feed_authorization")
    return parts.netloc
