"""A site redeems an invitation. Its private key is made here and never leaves."""

import secrets
import ssl
from collections.abc import Callable
from pathlib import Path

import httpx

from birads.errors import DensaError, InputError, RefusedError
from enrollment import keys
from enrollment.invitation import ROUTE, Admission, Application, Invitation
from enrollment.membership import Membership
from store import files

_TIMEOUT_SECONDS = 30


def join(
    invitation: Invitation, folder: Path, before_sending: Callable[[Application], None]
) -> Membership:
    """Enrol. Until that succeeds, any earlier membership stays as it is."""
    # The key is kept across attempts: if only the answer was lost, the same key may ask again.
    pending = folder / "enrolling.key"
    key = keys.load_key(pending) if pending.exists() else keys.create_key(pending)
    application = Application(
        secret=invitation.secret,
        public_key=keys.public_pem(key),
        proof=keys.sign(key, invitation.secret.encode()),
    )
    before_sending(application)
    admission = _apply(invitation, application)
    membership = Membership(
        site=admission.site,
        address=invitation.address,
        authority=invitation.authority,
        bundle_key=admission.bundle_key,
        key_file=f"site-{secrets.token_hex(4)}.key",
    )
    files.write(folder / membership.key_file, pending.read_bytes())
    membership.save(folder)
    for old in [pending, *folder.glob("site-*.key")]:
        if old.name != membership.key_file:
            old.unlink()
    return membership


def trusting(authority: str) -> ssl.SSLContext:
    """A TLS context that accepts the coordinator's authority and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=authority)
    except (ssl.SSLError, ValueError, TypeError):
        raise InputError(
            "The invitation is damaged.", "Ask the coordinator for a new one."
        ) from None
    return context


def _apply(invitation: Invitation, application: Application) -> Admission:
    try:
        response = httpx.post(
            f"https://{invitation.address}{ROUTE}",
            json=application.model_dump(),
            verify=trusting(invitation.authority),
            timeout=_TIMEOUT_SECONDS,
        )
    except httpx.HTTPError as error:
        raise DensaError(
            f"There is no trusted connection to the coordinator at {invitation.address} ({error}).",
            "Check that it runs and that the firewall lets this host reach it, then try again.",
        ) from None
    try:
        if response.status_code == httpx.codes.FORBIDDEN:
            refusal = response.json()
            raise RefusedError(str(refusal["detail"])[:200], str(refusal["remedy"])[:200])
        return Admission.model_validate_json(response.content)
    except (ValueError, KeyError, TypeError):
        raise DensaError(
            f"The coordinator answered with status {response.status_code}, not an admission.",
            "Check that both ends run the same release of Densa, then try again.",
        ) from None
