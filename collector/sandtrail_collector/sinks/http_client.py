"""HTTP for all senders, with `requests`, which OpenTelemetry's exporter uses too."""

import logging
from collections.abc import Mapping
from typing import Any, Final

import requests
from requests.adapters import HTTPAdapter

from sandtrail.model.errors import SandtrailError, describe
from sandtrail_collector.sinks.runner import DeliveryError

_TIMEOUT_SECONDS: Final = 10

# Its warning about malformed headers quotes the URL, which may hold a token.
logging.getLogger("urllib3.connection").setLevel(logging.ERROR)


class StatusError(DeliveryError):
    """The answer was not 2xx."""

    def __init__(self, name: str, status: int, body: bytes = b"") -> None:
        advice = ", and no redirect is followed; give the final URL" if status < 400 else ""
        super().__init__(f"{name} answered {status}{advice}")
        self.status, self.body = status, body


class DisconnectedError(DeliveryError):
    """The server closed the connection without an answer."""


def new_session(name: str) -> requests.Session:
    """A session in which a redirect raises: following one turns a POST into a GET, and
    OpenTelemetry's exporter counts one as delivery."""

    def refuse_redirect(response: requests.Response, **_: Any) -> None:
        if 300 <= response.status_code < 400:
            response.close()
            raise StatusError(name, response.status_code)

    session = requests.Session()
    session.hooks["response"].append(refuse_redirect)
    return session


class _SystemTrust(HTTPAdapter):
    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Skip choosing certifi's bundle, so that urllib3 verifies against the system's store."""


class HttpClient:
    """Posts to one URL. Errors call it `name`: a token can be in the URL, or be echoed back."""

    def __init__(
        self,
        url: str,
        name: str,
        *,
        uses_proxy: bool = True,
        certificate: str | None = None,  # a PEM file to trust in place of the system's store
        answer_seconds: float = _TIMEOUT_SECONDS,
    ) -> None:
        self._url, self._name, self._uses_proxy = url, name, uses_proxy
        self._timeouts = (_TIMEOUT_SECONDS, answer_seconds)
        self._session = new_session(name)
        self._session.trust_env = False  # or ~/.netrc would replace the Authorization header
        self._session.verify = certificate or True
        self._session.mount("https://", _SystemTrust())

    def post(self, body: bytes, headers: Mapping[str, str], max_answer_bytes: int = 0) -> bytes:
        """Return the answer's body. The connection is reused only if all of that was read."""
        try:
            with self._session.post(
                self._url, body, headers=headers, proxies=self._proxies(), timeout=self._timeouts,
                stream=True,
            ) as response:  # fmt: skip
                answer = bytearray()
                for chunk in response.iter_content(2**16) if max_answer_bytes else ():
                    answer += chunk
                    if len(answer) >= max_answer_bytes:
                        break
        except (OSError, ValueError) as error:
            raise self._explained(error) from None
        finally:
            self._session.cookies.clear()
        if not 200 <= response.status_code < 300:
            raise StatusError(self._name, response.status_code, bytes(answer))
        return bytes(answer)

    def _proxies(self) -> dict[str, str]:
        found = requests.utils.get_environ_proxies(self._url) if self._uses_proxy else {}
        return {scheme: found[scheme] for scheme in ("http", "https") if scheme in found}

    def _explained(self, error: Exception) -> DeliveryError:
        """From the underlying error, because the messages of `requests` quote the URL."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, SandtrailError):
            if isinstance(cause, BrokenPipeError | ConnectionResetError):
                return DisconnectedError(f"{self._name} closed the connection")
            if isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
                return DeliveryError(f"cannot reach {self._name}: {describe(cause)}")
            cause = cause.__context__
        if isinstance(error, ValueError):
            return DeliveryError(f"cannot reach {self._name}: its URL or its proxy's is not valid")
        return DeliveryError(f"{self._name} did not answer in valid HTTP")
