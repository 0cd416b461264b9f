"""Join a federation."""

from agent.home.site import Site
from enrollment.invitation import Application, Invitation
from enrollment.joining import join
from enrollment.membership import Membership
from federation.gate import SENT


def enrol(site: Site, invitation: str) -> Membership:
    decoded = Invitation.decode(invitation)

    def record(application: Application) -> None:
        size = len(application.model_dump_json())
        site.audit.record(SENT, kind="public_key", bytes=size, coordinator=decoded.address)

    membership = join(decoded, site.keys, record)
    site.audit.record("enrolled", site=membership.site, coordinator=membership.address)
    return membership
