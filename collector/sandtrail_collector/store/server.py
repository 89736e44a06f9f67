"""A ClickHouse server or cluster: how to reach it, and how to read what was just written."""

import re
import urllib.parse
from dataclasses import dataclass, field
from typing import Any, Final

import clickhouse_connect
from clickhouse_connect.driver import Client

from sandtrail.model.errors import SandtrailError

DATABASE: Final = "sandtrail"
_PORTS: Final = {"http": 8123, "https": 8443}
_TLS_FILES: Final = ("ca_cert", "client_cert", "client_cert_key")
# ClickHouse Cloud has several nodes and no cluster name. By default a node there may not yet show
# what another has inserted or altered. A single server ignores both settings.
_ON_ANY_NODE: Final = {"select_sequential_consistency": 1, "alter_sync": 2}


@dataclass(frozen=True)
class Server:
    """A parsed `clickhouse_url`. Its text form never holds the password."""

    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    tls_files: dict[str, Any]
    cluster: str | None

    @classmethod
    def at(cls, url: str, cluster: str | None = None) -> "Server":
        # No message quotes the URL: in a malformed one, any part may be the password.
        try:
            parts = urllib.parse.urlsplit(url)
            port = parts.port or _PORTS[parts.scheme]
            options = dict(urllib.parse.parse_qsl(parts.query, strict_parsing=True))
            database = parts.path.strip("/") or DATABASE
            is_plain = re.fullmatch(r"[A-Za-z_]\w*", database, re.ASCII) and not parts.fragment
            if parts.scheme not in _PORTS or not (parts.hostname and is_plain):
                raise ValueError
        except (ValueError, KeyError):
            raise SandtrailError(
                "clickhouse_url must read http[s]://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE], "
                "with the password's punctuation percent-encoded"
            ) from None
        if options.keys() - set(_TLS_FILES) or (options and parts.scheme != "https"):
            raise SandtrailError(
                f"clickhouse_url takes only the options {', '.join(_TLS_FILES)}, with https://"
            )
        if cluster and not re.fullmatch(r"[\w.-]+", cluster, re.ASCII):
            raise SandtrailError("clickhouse_cluster must be a name from system.clusters")
        user, password = map(urllib.parse.unquote, (parts.username or "", parts.password or ""))
        address = (parts.scheme, parts.hostname, port)
        return cls(*address, user or "default", password, database, options, cluster)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}/{self.database}"

    def connect(self, database: str | None, settings: dict[str, Any]) -> Client:
        """Without a session: each request carries its settings, so any replica can take it."""
        return clickhouse_connect.get_client(
            interface=self.scheme,
            host=self.host,
            port=self.port,
            username=self.user,
            password=self.password,
            database=database or "system",
            settings=settings | (_ON_ANY_NODE if database else {}),
            autogenerate_session_id=False,
            connect_timeout=5,
            send_receive_timeout=120,
            **self.tls_files,
        )

    def without_password(self, text: str) -> str:
        """Mask the password, which a proxy's error page may repeat."""
        for form in filter(None, (self.password, urllib.parse.quote(self.password, safe=""))):
            text = text.replace(form, "[password]")
        return text
