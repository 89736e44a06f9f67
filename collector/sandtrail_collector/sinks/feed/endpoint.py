"""An HTTP endpoint that takes JSON lines."""

import http.client
import re
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from typing import Final

from sandtrail.model.errors import SandtrailError, describe
from sandtrail_collector.sinks.feed.destination import DeliveryError, RefusedError, TooLargeError
from sandtrail_collector.sinks.redirects import NoRedirects

_SECONDS: Final = 10
# Web firewalls answer 403 or 406 to a body that they dislike, and careless parsers 500.
_ABOUT_THE_BODY: Final = (400, 403, 406, 409, 422, 500)


class Endpoint:
    """Messages name only its host: a token can be in the path or the query, or echoed back."""

    def __init__(self, url: str, authorization: str | None) -> None:
        self.identity = url
        self._host = _checked_host(url)
        self._headers = {"Content-Type": "application/x-ndjson"}
        if authorization := (authorization or "").strip():
            if not re.fullmatch(r"[ -~]+", authorization):
                raise SandtrailError("feed_authorization must be one line of ASCII text")
            self._headers["Authorization"] = authorization
        self._opener = urllib.request.build_opener(NoRedirects)

    def send(self, lines: Sequence[bytes]) -> None:
        request = urllib.request.Request(self.identity, b"".join(lines), self._headers)
        try:
            self._opener.open(request, timeout=_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise self._answered(error.code) from None
        except OSError as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            # Some servers hang up on a large body before their 413 can be read.
            if isinstance(cause, BrokenPipeError | ConnectionResetError):
                raise RefusedError(f"{self._host} closed the connection") from None
            why = describe(cause) if isinstance(cause, OSError) else "the request is not possible"
            raise DeliveryError(f"cannot reach {self._host}: {why}") from None
        except (http.client.HTTPException, ValueError):
            raise DeliveryError(f"{self._host} did not answer in valid HTTP") from None

    def _answered(self, status: int) -> DeliveryError:
        message = f"{self._host} answered {status}"
        if status == 413:
            return TooLargeError(message)
        if status in _ABOUT_THE_BODY:
            return RefusedError(message)
        if status < 400:
            return DeliveryError(f"{message}, and no redirect is followed; give the final URL")
        return DeliveryError(message + "; check feed_authorization" * (status == 401))


def _checked_host(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.port != 0
        is_sound = is_sound and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch(r"[!-~]+", url):
        raise SandtrailError(
            "the feed's URL must be http://HOST[:PORT]/… or https://…, in ASCII and without spaces"
        )
    if "@" in parts.netloc:
        raise SandtrailError("the feed's URL must hold no user or password; set feed_authorization")
    return parts.netloc
