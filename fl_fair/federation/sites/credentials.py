"""The coordinator's folder and a site's key: who may connect, and who may submit a run."""

import ipaddress
import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import httpx
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from fl_fair.core.errors import InputError
from fl_fair.core.migrations import check_format
from fl_fair.core.storage import make_folder, to_json, write_atomically
from fl_fair.federation.isolation import LOOPBACK
from fl_fair.privacy.policy import Policy, is_key, split_address
from fl_fair.privacy.secure_sum import FEWEST_SITES, Trust, identity_of

FORMAT_VERSION = 1
SITE_KEY = "key"
_SETTINGS = "coordinator.json"


@dataclass(frozen=True)
class Coordinator:
    """What the coordinator's folder holds. Without `tls`, nodes are not authenticated either."""

    folder: Path
    address: str
    tls: bool

    @classmethod
    def create(cls, folder: Path, address: str, *, tls: bool) -> "Coordinator":
        """Make what is missing. The sites hold the certificate, so it is never replaced."""
        host, _ = split_address(address, "--address")
        made = cls(folder, address, tls)
        if not tls and not made.is_local:
            raise InputError(f"--insecure is for an address on {LOOPBACK} only; got {address}.")
        if (folder / _SETTINGS).exists():
            earlier = cls.open(folder)
            if (split_address(earlier.address, _SETTINGS)[0], earlier.tls) != (host, tls):
                raise InputError(
                    f"{folder} was made for {earlier.address}, with{'' if earlier.tls else 'out'} "
                    "TLS. Only the port can change. Use that address, or another folder."
                )
        else:
            names = [_certified_name(host), _certified_name(LOOPBACK)]
            make_folder(folder, private=True)
            write_private(folder / "secret", secrets.token_hex(32).encode())
            if tls:
                key, certificate = _self_signed(names)
                write_private(folder / "server.key", key + certificate)
                write_atomically(folder / "ca.crt", certificate)
        settings = {"format_version": FORMAT_VERSION, "address": address, "tls": tls}
        write_atomically(folder / _SETTINGS, to_json(settings))
        return made

    @classmethod
    def open(cls, folder: Path) -> "Coordinator":
        try:
            stored = json.loads((folder / _SETTINGS).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise InputError(
                f"{folder} is not a coordinator's folder. Make one with "
                f"`fl-fair coordinator {folder} --address HOST:PORT`."
            ) from None
        check_format(folder / _SETTINGS, stored, newest=FORMAT_VERSION)
        return cls(folder, stored["address"], stored["tls"])

    @property
    def authority(self) -> Path | None:
        return self.folder / "ca.crt" if self.tls else None

    @property
    def identity(self) -> Path | None:
        """The SuperLink's private key, followed by its certificate."""
        return self.folder / "server.key" if self.tls else None

    @property
    def secret(self) -> str:
        return (self.folder / "secret").read_text()

    @property
    def port(self) -> int:
        return split_address(self.address, _SETTINGS)[1]

    @property
    def is_local(self) -> bool:
        return split_address(self.address, _SETTINGS)[0] in (LOOPBACK, "localhost")


def admit(folder: Path, file: Path) -> None:
    """Let the site whose public key is in `file` connect, from now on."""
    key, kept = _read_public_key(file), folder / "sites" / f"{file.stem}.pub"
    if kept.exists() and _read_public_key(kept) != key:
        raise InputError(f"{kept} holds another key. Delete it, or give {file} another name.")
    make_folder(kept.parent)
    write_atomically(kept, file.read_bytes())


def admitted(folder: Path) -> dict[bytes, str]:
    """The sites' public keys, as Flower knows them, each with the name of its file."""
    return {_read_public_key(file): file.stem for file in sorted(folder.glob("sites/*.pub"))}


def public_key(folder: Path) -> str:
    """That of the site with this folder, for the coordinator and for the site's peers."""
    key = _private_key(folder).public_key()
    return key.public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH).decode()


def trust_of(policy: Policy) -> Trust:
    """The site's identity in secure sums. By default, it sums with all its peers or not at all."""
    key = _private_key(policy.folder)
    if policy.peers is None:
        return Trust(key=key, min_sites=policy.min_sites or FEWEST_SITES)
    peers = {identity_of(key.public_key())}
    for entry in policy.peers:
        text = entry.encode() if is_key(entry) else _read(Path(entry))
        lines = [line for line in text.splitlines() if line.strip()] or [b""]
        peers |= {identity_of(_parse_public_key(line, entry)) for line in lines}
    min_sites = policy.min_sites or max(len(peers), FEWEST_SITES)
    if min_sites > len(peers):
        raise InputError(
            f"The policy sums with at least {min_sites} sites, but its peers and the site itself "
            f"have only {len(peers)} different keys."
        )
    return Trust(key=key, peers=frozenset(peers), min_sites=min_sites)


def write_private(path: Path, content: bytes) -> Path:
    """Write a file that only the user can read."""
    write_atomically(path, content, private=True)
    return path


def _certified_name(host: str) -> x509.GeneralName:
    """The host as a site's HTTP client will ask for it. It may have underscores."""
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    with suppress(httpx.InvalidURL):
        if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host):
            return x509.DNSName(httpx.URL(host=host).raw_host.decode())
    raise InputError(f"--address must have a host's name or its IP address; got {host!r}.")


def _self_signed(names: list[x509.GeneralName]) -> tuple[bytes, bytes]:
    """A private key and its certificate, which cannot vouch for any other."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "fl-fair")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(3000, 1, 1, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, SHA256())
    )
    private = key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.NoEncryption())
    return private, certificate.public_bytes(keys.Encoding.PEM)


def _private_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    """That of the site with this folder. The first call makes it."""
    path = folder / SITE_KEY
    if not path.exists():
        make_folder(folder, private=True)
        new, form = ec.generate_private_key(ec.SECP256R1()), keys.PrivateFormat.OpenSSH
        write_private(path, new.private_bytes(keys.Encoding.PEM, form, keys.NoEncryption()))
    try:
        return cast(ec.EllipticCurvePrivateKey, keys.load_ssh_private_key(_read(path), None))
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InputError(f"The site's key {path} cannot be read: {error}.") from None


def _read_public_key(file: Path) -> bytes:
    key = _parse_public_key(_read(file), file)
    return key.public_bytes(keys.Encoding.PEM, keys.PublicFormat.SubjectPublicKeyInfo)


def _parse_public_key(text: bytes, origin: object) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := keys.load_ssh_public_key(text.strip()), ec.EllipticCurvePublicKey):
            return key
    raise InputError(f"{origin} is not what `fl-fair site POLICY --public-key` prints.")


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
