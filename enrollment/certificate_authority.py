"""The coordinator's keys: its certificate authority, its TLS certificate and its bundle key."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import rmtree

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from enrollment import keys
from store import files

_AUTHORITY_DAYS = 20 * 365
_SERVER_DAYS = 90
_RENEW_BEFORE = timedelta(days=45)
_AUTHORITY_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Densa authority")])
_SERVER_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Densa coordinator")])
_SELF_SIGNED_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Densa, self-signed")])
_SIGNS_CERTIFICATES = x509.KeyUsage(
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


class CertificateAuthority:
    """The only certificate authority that sites trust, and only for the coordinator.

    The first keys are in the folder itself, and those of each rotation in a numbered subfolder.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._issued: tuple[Path, datetime] | None = None

    def create(self) -> None:
        _create_ca_files(self._folder)

    def rotate(self) -> None:
        """Replace the keys, and cross-sign the new one with the old, as in RFC 4210 4.4.1.

        So a site that knows only an old certificate still connects, and can ask for the new one.
        """
        old, draft = self._current_folder(), self._folder / "next"
        rmtree(draft, ignore_errors=True)
        link = _ca_certificate(_create_ca_files(draft), keys.load_key(old / "authority.key"))
        files.write(draft / "links.crt", link + self._link_certificates(old))
        files.move(draft, self._folder / f"rotation-{len(self._rotations()) + 1:04d}")
        self.delete_retired_keys()

    def delete_retired_keys(self) -> None:
        for folder in [self._folder, *self._rotations()][:-1]:
            for name in ("authority.key", "bundle.key"):
                (folder / name).unlink(missing_ok=True)

    def certificate(self) -> str:
        return (self._current_folder() / "authority.crt").read_text()

    def bundle_key(self) -> keys.PrivateKey:
        return keys.load_key(self._current_folder() / "bundle.key")

    def is_renewal_due(self) -> bool:
        """Whether the server certificate that this object issued must be renewed."""
        if self._issued is None or self._issued[0] != self._current_folder():
            return True
        age = datetime.now(UTC) - self._issued[1]
        return not timedelta(hours=-12) < age < timedelta(days=_SERVER_DAYS) - _RENEW_BEFORE

    def issue_server_certificate(self, host: str) -> tuple[Path, Path]:
        """Make a new key and certificate for this host name or address, and return their paths."""
        current = self._current_folder()
        authority = keys.load_key(current / "authority.key")
        key = keys.create_key(self._folder / "server.key")
        certificate = _for_hosts(
            _certificate_builder(_SERVER_NAME, key, authority, _SERVER_DAYS), [host]
        )
        path = self._folder / "server.crt"
        files.write(
            path, _sign_certificate(certificate, authority) + self._link_certificates(current)
        )
        self._issued = current, datetime.now(UTC)
        return path, self._folder / "server.key"

    def _rotations(self) -> list[Path]:
        return sorted(self._folder.glob("rotation-*"))

    def _current_folder(self) -> Path:
        return [self._folder, *self._rotations()][-1]

    def _link_certificates(self, folder: Path) -> bytes:
        return b"" if folder == self._folder else (folder / "links.crt").read_bytes()


def certificate_expiry(pem: bytes) -> datetime:
    """Return when the first certificate in a PEM file expires. Raises ValueError if none."""
    return x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc


def self_signed_certificate(key: keys.PrivateKey, hosts: Iterable[str], days: int) -> bytes:
    """A server's certificate that can sign no other, so trusting it trusts only that server."""
    certificate = _certificate_builder(_SELF_SIGNED_NAME, key, key, days, _SELF_SIGNED_NAME)
    return _sign_certificate(_for_hosts(certificate, hosts), key)


def _for_hosts(
    certificate: x509.CertificateBuilder, hosts: Iterable[str]
) -> x509.CertificateBuilder:
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host))
    certificate = certificate.add_extension(x509.SubjectAlternativeName(names), critical=False)
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return certificate.add_extension(usage, critical=False)


def _create_ca_files(folder: Path) -> keys.PrivateKey:
    keys.create_key(folder / "bundle.key")
    key = keys.create_key(folder / "authority.key")
    files.write(folder / "authority.crt", _ca_certificate(key, key))
    return key


def _ca_certificate(key: keys.PrivateKey, signer: keys.PrivateKey) -> bytes:
    certificate = (
        _certificate_builder(_AUTHORITY_NAME, key, signer, _AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    return _sign_certificate(certificate, signer)


def _certificate_builder(
    subject: x509.Name,
    key: keys.PrivateKey,
    signer: keys.PrivateKey,
    days: int,
    signer_name: x509.Name = _AUTHORITY_NAME,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(signer_name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer, critical=False)
    )


def _sign_certificate(certificate: x509.CertificateBuilder, signer: keys.PrivateKey) -> bytes:
    return certificate.sign(signer, hashes.SHA384()).public_bytes(serialization.Encoding.PEM)
