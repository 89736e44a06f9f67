"""A certificate authority for one sandbox. Its key never leaves this process."""

import datetime
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from sandtrail.options.network_policy import as_address
from sandtrail_probes.linux import memfd_create

_MAX_CONTEXTS = 256
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Sandtrail gateway {os.urandom(4).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._issue(
            self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), may_sign
        )

    def context_for(self, host: str) -> ssl.SSLContext:
        if host not in self._contexts:
            if len(self._contexts) >= _MAX_CONTEXTS:
                self._contexts.clear()
            self._contexts[host] = self._server_context(host)
        return self._contexts[host]

    def _server_context(self, host: str) -> ssl.SSLContext:
        address = as_address(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        certificate = self._issue(
            _named(host[:64]),
            self._server_key,
            x509.BasicConstraints(ca=False, path_length=None),
            x509.SubjectAlternativeName([name]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        key = self._server_key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1", "postgresql"])
        with open(memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(certificate + key)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _issue(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day,
            now + 390 * day,
        )  # fmt: skip
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
