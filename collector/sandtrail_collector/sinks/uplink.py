"""A host's connection to its hub."""

import hashlib
import http.client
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

_CONNECT_SECONDS: Final = 5
_ANSWER_SECONDS: Final = 60
_MAX_ANSWER_BYTES: Final = 2**24


class Uplink:
    def __init__(self, config: Config, signer: Signer) -> None:
        try:
            url = urllib.parse.urlsplit(config.hub or "")
            host, port = url.hostname or "", url.port
        except ValueError as error:
            raise SandtrailError(f"`hub` is no URL: {error}") from error
        token = (config.hub_token or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise SandtrailError(
                f"set hub_token to what `sandtrail token create {config.host} --role ingest` "
                "prints at the hub"
            )
        self._connection: http.client.HTTPConnection
        if url.scheme == "https" and host:
            context = _trusting(config.hub_certificate)
            self._connection = http.client.HTTPSConnection(host, port, context=context)
        elif url.scheme == "http" and is_loopback(host):
            self._connection = http.client.HTTPConnection(host, port)
        else:
            raise SandtrailError("`hub` must start with https://, or records would go in the clear")
        self._connection.timeout = _CONNECT_SECONDS
        self._route, self._token = url.path.rstrip("/") + messages.ROUTE, token
        self._signer = signer

    def deliver(self, delivery: Delivery) -> Receipt:
        body, connection = msgspec.msgpack.encode(delivery), self._connection
        seal = self._signer.seal(messages.PURPOSE, hashlib.sha256(body).digest(), is_final=True)
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": messages.MEDIA_TYPE,
            messages.SEAL_HEADER: msgspec.json.encode(seal).decode(),
        }
        try:
            if not connection.sock:
                connection.connect()
                connection.sock.settimeout(_ANSWER_SECONDS)
            connection.request("POST", self._route, body, headers)
            answer = connection.getresponse()
            said = answer.read(_MAX_ANSWER_BYTES)
            if answer.status == 200:
                return msgspec.msgpack.decode(said, type=Receipt)
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
            connection.close()
            raise SandtrailError(f"the hub cannot be reached ({error})") from error
        connection.close()
        raise SandtrailError(f"the hub answered {answer.status}: {_detail_in(said)}")

    def close(self) -> None:
        self._connection.close()


def _trusting(certificate: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=certificate)
    except OSError as error:
        raise SandtrailError(f"hub_certificate is no PEM file ({describe(error)})") from error


def _detail_in(said: bytes) -> str:
    try:
        return str(msgspec.json.decode(said)["detail"])[:500]
    except (ValueError, LookupError, TypeError):
        return "is it a Sandtrail daemon?"
