"""The protocol by which a coordinator learns the sum of the sites' vectors, and no single one.

It has had no outside review. Every primitive comes from `cryptography`. One sum has three steps:

1. **Offer.** Each site draws an X25519 key for this sum alone. With its lasting ECDSA identity it
   signs that key and the sum's *context*: the run, the round, the purpose, and a digest of the
   model that it was sent.
2. **Mask.** The coordinator hands the offers, the *roster*, to those who made them. A site checks
   each against its own context and its `Trust`. With each peer it derives a key by HKDF, over the
   context, the roster and the number of the attempt. It puts its values into fixed point, and adds
   or subtracts each pair's ChaCha20 stream modulo 2⁶⁴, so that these masks cancel in the sum. It
   also adds the stream of a random *seed*, which it encrypts to each peer in a *box*.
3. **Open.** Once the coordinator holds every masked vector, it asks any one site to open its boxes.
   It then takes the seeds' streams off the sum.

If a site drops out in step 2, the attempt is never opened, and step 2 is repeated without it. The
seeds keep the first attempt unreadable even if the missing vector arrives late. Otherwise the two
sums would differ by that site's values.

A coordinator who breaks the protocol can open both attempts, unless `Trust.min_sites` rules out
the smaller one. Without `Trust.peers`, it can also make up peers. docs/privacy.md has the rest.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.privacy.coverage import Refusal

Words = NDArray[np.uint64]

FEWEST_SITES = 2  # The sum of one site is its own vector.
_SCALE = 2.0**32  # of the fixed point
LARGEST_SUM = 2.0**30  # which leaves a bit for the sign, and one to spare
_WORD = np.dtype("<u8")
# The identity also signs Flower's requests, so nothing signed here may pass for one of those.
_DOMAIN = "fl-fair secure sum 1"
_SIGNATURE = ec.ECDSA(SHA256())


def identity_of(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint).hex()


@dataclass(frozen=True, kw_only=True)
class Trust:
    """Who a site is, and with whom it sums: `peers`, which include itself, or else anybody."""

    key: ec.EllipticCurvePrivateKey = field(
        default_factory=lambda: ec.generate_private_key(ec.SECP256R1())
    )
    peers: frozenset[str] | None = None
    min_sites: int = FEWEST_SITES


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A site's public part in one sum. The keys and the signature are in hexadecimal."""

    name: str
    rows: float  # its weight, if the sum is to give a mean
    identity: str
    key: str
    signature: str = ""

    def statement(self, context: bytes) -> bytes:
        """What the identity signs."""
        return _encode(context.hex(), self.name, self.rows, self.identity, self.key)


class Masked(NamedTuple):
    """What a site sends in step 2. It has a box for each of the roster, and b"" for itself."""

    words: Words
    boxes: list[bytes]


def context_of(*, run: str, round: int, purpose: str, digest: str) -> bytes:
    return hashlib.sha256(_encode(run, round, purpose, digest)).digest()


@dataclass(kw_only=True, repr=False)
class Party:
    """A site's secrets in one sum. They are plain data, since a node stores them between steps."""

    context: bytes
    secret: bytes
    statement: bytes  # of its own offer
    # Of the latest attempt:
    attempt: int = 0
    seed: bytes = b""
    box_keys: list[bytes] = field(default_factory=list)  # by the roster, with b"" for itself

    @classmethod
    def begin(cls, context: bytes, trust: Trust, name: str, rows: float) -> tuple[Self, Offer]:
        """Step 1. The key is fresh, so no mask of another sum can recur, even after a restart."""
        secret = X25519PrivateKey.generate()
        offer = Offer(
            name=name,
            rows=rows,
            identity=identity_of(trust.key.public_key()),
            key=secret.public_key().public_bytes_raw().hex(),
        )
        statement = offer.statement(context)
        party = cls(context=context, secret=secret.private_bytes_raw(), statement=statement)
        return party, replace(offer, signature=trust.key.sign(statement, _SIGNATURE).hex())

    def place_in(self, roster: Sequence[Offer], trust: Trust) -> int:
        """This site's position. It refuses a roster with which it may not sum."""
        if len(roster) < (fewest := max(trust.min_sites, FEWEST_SITES)):
            raise Refusal(f"It sums with at least {fewest} sites, and this sum has {len(roster)}.")
        identities, keys = {offer.identity for offer in roster}, {offer.key for offer in roster}
        if min(len(identities), len(keys)) < len(roster):
            raise Refusal("A site appears twice in the sum.")
        if not all(offer.rows > 0 for offer in roster):
            raise Refusal("A site without rows would hide nothing in the sum.")
        for offer in roster:
            if trust.peers is not None and offer.identity not in trust.peers:
                raise Refusal(f"The key of {offer.name!r} is not among its policy's peers.")
            _verify(offer, self.context)
        for place, offer in enumerate(roster):
            if offer.statement(self.context) == self.statement:
                return place
        raise Refusal("The sum does not have the key that this site offered.")

    def mask(
        self, values: Floats, roster: Sequence[Offer], attempt: int, trust: Trust, *, mean: bool
    ) -> Masked:
        """Step 2. With `mean`, the values count by this site's share of the roster's rows."""
        own = self.place_in(roster, trust)
        if attempt <= self.attempt:
            raise Refusal("It has already answered this attempt, and never uses a mask twice.")
        if mean:
            share = roster[own].rows / sum(offer.rows for offer in roster)
            words = _fixed_point(values, LARGEST_SUM, share)
        else:
            words = _fixed_point(values, LARGEST_SUM / len(roster), 1.0)

        self.attempt, self.seed, self.box_keys = attempt, secrets.token_bytes(32), []
        words += _stream(self.seed, len(words))
        statements = [offer.statement(self.context).hex() for offer in roster]
        transcript = hashlib.sha256(_encode(attempt, statements)).digest()
        secret, boxes = X25519PrivateKey.from_private_bytes(self.secret), []
        for place, peer in enumerate(roster):
            if place == own:
                self.box_keys.append(b"")
                boxes.append(b"")
                continue
            shared = secret.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer.key)))
            keys = HKDF(SHA256(), 64, salt=None, info=transcript).derive(shared)
            mask_key, box_key = keys[:32], keys[32:]
            if own < place:
                words += _stream(mask_key, len(words))
            else:
                words -= _stream(mask_key, len(words))
            self.box_keys.append(box_key)
            boxes.append(ChaCha20Poly1305(box_key).encrypt(_nonce(own), self.seed, None))
        return Masked(words, boxes)

    def open(self, boxes: Sequence[bytes]) -> list[bytes]:
        """Step 3: the seeds of the latest attempt, from each site's box for this one."""
        if not self.box_keys or len(boxes) != len(self.box_keys):
            raise Refusal("It opens a sum only when every site has added to it.")
        try:
            return [
                ChaCha20Poly1305(key).decrypt(_nonce(place), box, None) if key else self.seed
                for place, (key, box) in enumerate(zip(self.box_keys, boxes, strict=True))
            ]
        except InvalidTag:
            raise Refusal("It opens only the latest attempt of a sum.") from None


def total(vectors: Sequence[Words], seeds: Sequence[bytes]) -> Floats:
    """The coordinator's result. It raises ValueError if the masks do not cancel."""
    words = np.zeros(len(vectors[0]), _WORD)
    for vector, seed in zip(vectors, seeds, strict=True):
        words += vector
        words -= _stream(seed, len(words))
    if words[-1]:
        raise ValueError("the sites' masks do not cancel")
    return words[:-1].view("<i8") / _SCALE


def check_values(values: Floats, limit: float = LARGEST_SUM) -> None:
    if not np.abs(values).max(initial=0) < limit:  # which NaN fails too
        raise OverflowError(f"a value is not finite, or is beyond {limit:.3g}, the most in a sum")


def _fixed_point(values: Floats, limit: float, factor: float) -> Words:
    """With a last word of 0, by which the coordinator sees that the masks have cancelled."""
    check_values(values, limit)
    words = np.zeros(len(values) + 1, "<i8")
    words[:-1] = np.rint(np.multiply(values, factor * _SCALE, dtype=np.float64))
    return words.view(_WORD)


def _stream(key: bytes, length: int) -> Words:
    """Each key gives one stream and no more, so the nonce can be 0."""
    cipher = Cipher(ChaCha20(key, bytes(16)), mode=None)
    return np.frombuffer(cipher.encryptor().update(bytes(8 * length)), _WORD)


def _nonce(sender: int) -> bytes:
    """A pair's key encrypts two boxes, one from each."""
    return sender.to_bytes(12)


def _verify(offer: Offer, context: bytes) -> None:
    try:
        point = bytes.fromhex(offer.identity)
        identity = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
        identity.verify(bytes.fromhex(offer.signature), offer.statement(context), _SIGNATURE)
    except (InvalidSignature, ValueError):
        raise Refusal(
            f"The signature of {offer.name!r} does not fit this sum. Its key was swapped, or it "
            "was sent another model or other settings."
        ) from None


def _encode(*parts: object) -> bytes:
    return json.dumps([_DOMAIN, *parts]).encode()
