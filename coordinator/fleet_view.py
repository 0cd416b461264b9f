"""One row for each site, from which the command, the console, alerts and metrics are made."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from birads.dates import format_local_time
from coordinator.fleet_reports import FleetRecord, Growth, Refusal
from coordinator.release_offers import offer_for
from coordinator.serving_models import ModelStandings, ServingModel
from coordinator.stores import CoordinatorStores
from enrollment.site_registry import EnrolledSite
from federation import capabilities
from federation.fleet_report import FleetReport
from federation.refusals import TaskRefusal

STALE_AFTER = timedelta(days=2)
"""A site repeats an unchanged report once a day."""

# A site counts as connected for a while after its last heartbeat, and so after its notice.
_LINGERS = timedelta(minutes=1)


class SiteState(StrEnum):
    """``unknown`` is that of a site that has connected before, while the coordinator is stopped."""

    ONLINE = "online"
    OFFLINE = "offline"
    NEVER_CONNECTED = "never_connected"
    POLICY_NOT_ACCEPTED = "policy_not_accepted"
    UNKNOWN = "unknown"
    LEFT = "left"
    REVOKED = "revoked"

    @property
    def words(self) -> str:
        return self.replace("_", " ")


@dataclass(frozen=True, kw_only=True)
class FleetSite(EnrolledSite):
    """``reason`` is a code for why the site does not train, and ``explanation`` says it in words.

    The code is the site's state, or else a refusal code. ``lacks`` says what the site cannot read,
    if it runs an older Densa than the coordinator. ``offered`` names the release that it gets.
    """

    state: SiteState
    last_contact: str | None
    reason: SiteState | TaskRefusal | None
    explanation: str | None
    last_refusal: Refusal | None
    report: FleetReport | None
    reported_at: str | None
    report_is_stale: bool
    growth: Growth | None
    serving: ServingModel | None
    lacks: str | None
    offered: str | None

    @property
    def is_member(self) -> bool:
        return self.revoked_at is None

    @property
    def lacks_report(self) -> bool:
        """A revoked site is not expected to send one."""
        return self.is_member and not self.report

    @property
    def current_report(self) -> FleetReport | None:
        return None if self.report_is_stale else self.report

    @property
    def away_for(self) -> timedelta:
        """How long it has not been connected, or for a new site, how long it has been enrolled."""
        return _age(self.seen_at or self.enrolled_at)

    @property
    def software_in_words(self) -> str | None:
        if self.report is None:
            return "older" if self.lacks else None
        return self.report.software + (" (older)" if self.lacks else "")

    @property
    def lacks_in_words(self) -> str:
        offer = f"The newest release that it can load is {self.offered}."
        return f"It lacks {self.lacks}. {offer if self.offered else 'It is offered no release.'}"

    @property
    def patients_in_words(self) -> str | None:
        if self.report is None:
            return None
        if self.report.labelled_patients is None:
            return "too few"
        growth = self.growth and f" ({self.growth.patients:+,} since {self.growth.since})"
        return f"about {self.report.labelled_patients:,}{growth or ''}"


def read_fleet(stores: CoordinatorStores, online: Collection[str]) -> list[FleetSite]:
    """Include the sites that have left or were revoked, without their reports."""
    is_running, fleet = stores.is_running(), []
    standings = ModelStandings(stores.releases, stores.candidates)
    for site in stores.sites.all():
        record = FleetRecord() if site.revoked_at else stores.fleet_reports.get(site)
        state = site_state(site, record, is_online=site.name in online)
        if state is SiteState.OFFLINE and not is_running:
            state = SiteState.UNKNOWN
        is_stale = bool(record.reported_at and _age(record.reported_at) > STALE_AFTER)
        patients = record.report and record.report.labelled_patients
        reason, explanation = _why_not_training(site, state, record, is_stale=is_stale)
        lacking = [] if site.revoked_at else capabilities.lacking(site.capabilities)
        offered = None if site.revoked_at else offer_for(stores.releases, site.capabilities).release
        contacts = (site.seen_at, record.reported_at, record.notice_at)
        fleet.append(
            FleetSite(
                **vars(site),
                state=state,
                last_contact=max(filter(None, contacts), default=None),
                reason=reason,
                explanation=explanation,
                last_refusal=record.refusal,
                report=record.report,
                reported_at=record.reported_at,
                report_is_stale=is_stale,
                growth=stores.fleet_reports.growth(site.name, patients) if patients else None,
                serving=standings.serving_at(record.report),
                lacks=capabilities.describe(lacking) or None,
                offered=offered.name if offered else None,
            )
        )
    return fleet


def site_state(site: EnrolledSite, record: FleetRecord, *, is_online: bool) -> SiteState:
    """A notice holds until the site sends a report, or connects again."""
    if site.revoked_at:
        return SiteState.LEFT if site.has_left else SiteState.REVOKED
    if record.notice_at and not _is_well_after(site.seen_at, record.notice_at):
        return SiteState.POLICY_NOT_ACCEPTED
    if is_online:
        return SiteState.ONLINE
    return SiteState.OFFLINE if site.seen_at or record.report else SiteState.NEVER_CONNECTED


def _why_not_training(
    site: EnrolledSite, state: SiteState, record: FleetRecord, *, is_stale: bool
) -> tuple[SiteState | TaskRefusal | None, str | None]:
    if state not in (SiteState.ONLINE, SiteState.UNKNOWN):
        return state, _explain_absence(site, state, record)
    report, refusal = None if is_stale else record.report, record.refusal
    if report and not report.trains:
        return TaskRefusal.EVALUATES_ONLY, "It only evaluates, by its policy.trains."
    if refusal is None:
        return None, None
    trains_again = report and (record.reported_at or "") > refusal.at
    if refusal.code is TaskRefusal.EVALUATES_ONLY and trains_again:
        return None, None
    when = format_local_time(refusal.at)
    return refusal.code, f"It refused the job {refusal.job} at {when}: {refusal.code.cause}."


def _explain_absence(site: EnrolledSite, state: SiteState, record: FleetRecord) -> str:
    if site.revoked_at:
        verb = "left" if site.has_left else "was revoked"
        return f"It {verb} at {format_local_time(site.revoked_at)}."
    if state is SiteState.POLICY_NOT_ACCEPTED:
        return f"It said at {format_local_time(record.notice_at)} that its policy is not accepted."
    if state is SiteState.NEVER_CONNECTED:
        return (
            f"It enrolled at {format_local_time(site.enrolled_at)}, and connects once its daemon "
            "runs and its policy is accepted."
        )
    if _is_well_after(record.reported_at, site.seen_at or site.enrolled_at):
        when = format_local_time(record.reported_at)
        return f"Its daemon reported at {when}, but its training process has not connected."
    return f"It has not been connected since {format_local_time(site.seen_at or site.enrolled_at)}."


def _age(moment: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(moment)


def _is_well_after(moment: str | None, earlier: str) -> bool:
    return bool(moment and _age(earlier) - _age(moment) > _LINGERS)
