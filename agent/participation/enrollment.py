"""Join a federation, renew the site's key and the coordinator's certificates, and leave."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from agent.home.state_keys import CURRENT_TASK
from agent.participation.stores import ParticipationStores
from birads.errors import DensaError, RefusedError
from birads.frozen_model import FrozenModel
from enrollment.coordinator_client import UntrustedCertificateError
from enrollment.invitation import Invitation
from enrollment.membership import Membership
from enrollment.roster import ROSTER_FILE
from enrollment.site_enrollment import EnrolledSiteClient, enroll_site
from federation import capabilities
from federation.answer_quota import SENT_EVENT
from store import lock
from store.audit import AuditLog
from store.database import timestamp

_JOB_IDLE_PERIOD = timedelta(hours=1)
_MAX_RENEWAL_DELAY = timedelta(days=5)  # the alert about an old key comes after seven


def join_federation(site: ParticipationStores, invitation: str) -> Membership:
    decoded = Invitation.decode(invitation)
    record = partial(audit_sent_message, site.audit, "public_key", decoded.address)
    with _keys_lock(site.home):
        try:
            membership = enroll_site(decoded, site.keys, site.settings.federation.proxy, record)
        except (RefusedError, UntrustedCertificateError) as error:
            site.audit.record("enrolment_refused", coordinator=decoded.address, cause=error.problem)
            raise
    site.audit.record("enrolled", site=membership.site, coordinator=membership.address)
    return membership


def open_coordinator_client(site: ParticipationStores) -> EnrolledSiteClient:
    return EnrolledSiteClient(site.keys, site.settings.federation.proxy)


def audit_capabilities(audit: AuditLog, address: str) -> None:
    """Audit the site's statement before it is first sent. Each connection repeats it unchanged."""
    statement = capabilities.statement()[capabilities.HEADER].encode()
    sent = {"kind": "capabilities", "sha256": hashlib.sha256(statement).hexdigest()}
    if (address,) not in audit.groups(SENT_EVENT, ["coordinator"], 0, **sent):
        names = sorted(capabilities.installed())
        audit.record(SENT_EVENT, **sent, bytes=len(statement), coordinator=address, names=names)


def rotate_site_key(site: ParticipationStores) -> None:
    with _keys_lock(site.home), open_coordinator_client(site) as client:
        _rotate(site.audit, client)


def renew_keys_if_due(site: ParticipationStores) -> None:
    """Accept the coordinator's new keys, and replace the site's key once it is old.

    A new key restarts the trainer, so the site could miss a round or a job's model. The
    replacement therefore waits for a pause between jobs, though not for ever.
    """
    with _keys_lock(site.home), open_coordinator_client(site) as client:
        if client.is_rotating:  # the coordinator may know only the new key by now
            _rotate(site.audit, client)
        address = client.membership.address
        if client.renew_trust(partial(audit_sent_message, site.audit, "public_key", address)):
            site.audit.record("trust_renewed", coordinator=client.membership.address)
        days = site.settings.federation.key_days
        overdue = datetime.now(UTC) - client.membership.key_due_at(site.keys, days)
        if overdue >= _MAX_RENEWAL_DELAY or (overdue >= timedelta() and not _is_in_job(site)):
            _rotate(site.audit, client)


def _is_in_job(site: ParticipationStores) -> bool:
    """Whether the site works on a task, or has answered one so recently that more may follow."""
    if site.shared_state.get(CURRENT_TASK):
        return True
    recent = site.audit.search([SENT_EVENT], timestamp(datetime.now(UTC) - _JOB_IDLE_PERIOD))
    details = [entry["details"] for entry in recent]
    return any(isinstance(each, dict) and each.get("job_hash") for each in details)


def leave_federation(site: ParticipationStores, *, force: bool) -> bool:
    """Return whether the coordinator was told. With ``force``, leave even if it is unreachable."""
    with _keys_lock(site.home), open_coordinator_client(site) as client:
        address, was_told = client.membership.address, True
        try:
            client.leave(partial(audit_sent_message, site.audit, "leave", address))
        except RefusedError:
            pass  # the coordinator has already revoked the site
        except DensaError as error:
            if not force:
                remedy = f"{error.remedy} With --force, the site leaves without telling it."
                raise DensaError(error.problem, remedy) from None
            was_told = False
        site.audit.record("left", coordinator=address, coordinator_told=was_told)
        Membership.end(site.keys)
        (site.keys / ROSTER_FILE).unlink(missing_ok=True)
        (site.keys / "rotating.key").unlink(missing_ok=True)
    return was_told


def _rotate(audit: AuditLog, client: EnrolledSiteClient) -> None:
    client.rotate(partial(audit_sent_message, audit, "public_key", client.membership.address))
    audit.record("key_rotated")


@contextmanager
def _keys_lock(home: Path) -> Iterator[None]:
    busy = RefusedError("The site's keys are being renewed.", "Try again in a minute.")
    with lock.exclusive(home / "keys.lock", busy=busy):
        yield


def audit_sent_message(audit: AuditLog, kind: str, address: str, message: FrozenModel) -> None:
    audit.record(SENT_EVENT, kind=kind, bytes=len(message.model_dump_json()), coordinator=address)
