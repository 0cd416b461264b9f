"""The coordinator's keys: its certificate authority, its TLS certificate and its bundle key."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from enrollment import keys
from store import files

_AUTHORITY_DAYS = 20 * 365
_SERVER_DAYS = 5 * 365
_AUTHORITY_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Densa authority")])
_SERVER_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Densa coordinator")])


class Authority:
    """Sites trust this authority alone, and only for the coordinator."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self) -> None:
        keys.create_key(self._folder / "bundle.key")
        key = keys.create_key(self._folder / "authority.key")
        usage = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        certificate = (
            _certificate(_AUTHORITY_NAME, key, _AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .sign(key, hashes.SHA384())
        )
        self._save("authority.crt", certificate)

    def certificate(self) -> str:
        return (self._folder / "authority.crt").read_text()

    def bundle_key(self) -> keys.PrivateKey:
        return keys.load_key(self._folder / "bundle.key")

    def issue_server_certificate(self, host: str) -> tuple[Path, Path]:
        """Make a new key and certificate for this host name or address, and return their paths."""
        authority = keys.load_key(self._folder / "authority.key")
        key = keys.create_key(self._folder / "server.key")
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key())
        certificate = (
            _certificate(_SERVER_NAME, key, _SERVER_DAYS)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(authority, hashes.SHA384())
        )
        return self._save("server.crt", certificate), self._folder / "server.key"

    def _save(self, name: str, certificate: x509.Certificate) -> Path:
        files.write(self._folder / name, certificate.public_bytes(serialization.Encoding.PEM))
        return self._folder / name


def _certificate(subject: x509.Name, key: keys.PrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
