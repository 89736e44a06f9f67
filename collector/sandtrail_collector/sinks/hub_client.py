"""Signs a host's deliveries and posts them to its hub."""

import hashlib
import ssl
import urllib.parse
from typing import Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.listening import is_loopback
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.record.seals import Signer
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.messages import Delivery, Receipt
from sandtrail_collector.sinks.http_client import HttpClient, StatusError
from sandtrail_collector.sinks.runner import DeliveryError

_ANSWER_SECONDS: Final = 60
_MAX_ANSWER_BYTES: Final = 2**24


class HubClient:
    def __init__(self, config: Config, signer: Signer) -> None:
        self._token, self._signer = (config.hub_token or "").strip(), signer
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise SandtrailError(
                f"set hub_token to what `sandtrail token create {config.host} --role ingest` "
                "prints at the hub"
            )
        self._client = HttpClient(
            _checked_url(config), "the hub", uses_proxy=False, certificate=config.hub_certificate,
            answer_seconds=_ANSWER_SECONDS,
        )  # fmt: skip

    def deliver(self, delivery: Delivery) -> Receipt:
        body = msgspec.msgpack.encode(delivery)
        seal = self._signer.seal(messages.PURPOSE, hashlib.sha256(body).digest(), is_final=True)
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": messages.MEDIA_TYPE,
            messages.SEAL_HEADER: msgspec.json.encode(seal).decode(),
        }
        try:
            answer = self._client.post(body, headers, _MAX_ANSWER_BYTES)
            return msgspec.msgpack.decode(answer, type=Receipt)
        except StatusError as error:
            raise DeliveryError(f"{error}: {_detail_in(error.body)}") from None
        except msgspec.DecodeError as error:
            raise DeliveryError(f"the hub's answer is no receipt ({error})") from error


def _checked_url(config: Config) -> str:
    try:
        url = urllib.parse.urlsplit(config.hub or "")
        host, _ = url.hostname or "", url.port  # reading the port checks it
    except ValueError as error:
        raise SandtrailError(f"`hub` is no URL: {error}") from error
    if url.scheme == "https" and host:
        try:
            ssl.create_default_context(cafile=config.hub_certificate)
        except OSError as error:
            raise SandtrailError(f"hub_certificate is no PEM file ({describe(error)})") from error
    elif not (url.scheme == "http" and is_loopback(host)):
        raise SandtrailError("`hub` must start with https://, or records would go in the clear")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}{messages.ROUTE}"


def _detail_in(answer: bytes) -> str:
    try:
        return str(msgspec.json.decode(answer)["detail"])[:500]
    except (ValueError, LookupError, TypeError):
        return "is it a Sandtrail daemon?"
