"""Signatures over approvals and conversations. They prove origin and hide nothing."""

import base64
import copy
import hmac

from attrs import evolve, field, frozen

from .errors import UsageError
from .fingerprint import canonical
from .ledger import Ledger
from .pending import Pending

MIN_SECRET_BYTES = 16


def _as_key(secret: bytes | str) -> bytes:
    if not isinstance(secret, str | bytes | bytearray | memoryview):
        raise UsageError(f"a secret is bytes or a str, not {type(secret).__name__}")
    key = secret.encode() if isinstance(secret, str) else bytes(secret)
    if len(key) < MIN_SECRET_BYTES:
        raise UsageError(f"a secret needs at least {MIN_SECRET_BYTES} bytes; try secrets.token_bytes(32)")
    return key


@frozen
class Signer:
    _secret: bytes = field(converter=_as_key, repr=False)

    @property
    def name(self) -> str:
        """Tells one secret from another, and gives neither away."""
        return self.sign(b"name", b"")[:16]

    def sign(self, purpose: bytes, payload: bytes) -> str:
        """The purpose keeps a signature made for one kind of thing from passing for another."""
        mac = hmac.digest(self._secret, purpose + b"\0" + payload, "sha256")
        return base64.urlsafe_b64encode(mac).rstrip(b"=").decode()

    def verify(self, purpose: bytes, payload: bytes, signature: object) -> bool:
        if not (isinstance(signature, str) and signature.isascii()):
            return False
        return hmac.compare_digest(self.sign(purpose, payload), signature)

    def approves(self, pending: Pending, root: Ledger, signature: str | None) -> bool:
        return self.verify(b"approval", _claims(pending, root), signature)


def handed_out(pending: Pending, root: Ledger, signer: Signer | None) -> Pending:
    """A copy, signed if it is an approval. A call runs on the journal's arguments, so those stay ours."""
    signature = None
    if signer and pending.kind == "approval":
        signature = signer.sign(b"approval", _claims(pending, root))
    return evolve(pending, arguments=copy.deepcopy(pending.arguments), signature=signature)


def _claims(pending: Pending, root: Ledger) -> bytes:
    # The id names the conversation and the call. The time tells it from a deleted one with that id.
    return canonical([pending.id, root.created_at, pending.tool, pending.arguments, pending.expires_at])
