"""Everything that is wrong with a home at this moment. Status, console and metrics show it."""

import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from agent.backup.schedule import overdue_backup
from agent.health.alert_codes import Alert, AlertCode
from agent.health.drift_metrics import load_device_drift
from agent.health.expiry import (
    CredentialExpiry,
    coordinator_credential_expiries,
    site_credential_expiries,
)
from agent.health.stores import HealthStores
from agent.home import clock
from agent.home.daemon_state import read_daemon_state, settings_in_use
from agent.home.job_kinds import JobKind
from agent.home.state_keys import (
    CONNECTION_STATE,
    DISCONNECTED_SINCE,
    FAILED_SYNTAXES,
    LAST_PACS_PUSH,
    LOADED_MODELS,
    TRAINER_FAULT,
    TRAINING_FALLBACK,
)
from agent.models.recalls import serving_recall
from agent.participation.job_approval import policy_acceptance_problem
from agent.privacy.erasure import scrub_blocker
from birads.dates import format_local_time
from birads.plurals import count_of, join_names
from store import lock

if TYPE_CHECKING:
    from agent.home.coordinator import CoordinatorHome
    from coordinator.fleet_view import FleetSite

_DISK_WARNING_DAYS = 14
_ATTEMPTS_BEFORE_ALERT = 3
_HAVE_OWN_ALERTS = (JobKind.INGEST, JobKind.DELIVER_TO_PACS, JobKind.DELIVER_TO_RIS)


def site_alerts(site: HealthStores) -> list[Alert]:
    return [
        *_common_alerts(site, site_credential_expiries(site)),
        *_storage_alerts(site),
        *_work_alerts(site),
        *_model_alerts(site),
        *_validation_alerts(site),
        *_clock_alerts(site),
        *_feed_alerts(site),
        *(alert for device in load_device_drift(site.shared_state) for alert in device.alerts()),
        *_federation_alerts(site),
    ]


def coordinator_alerts(
    coordinator: "CoordinatorHome", fleet: "list[FleetSite] | None" = None
) -> list[Alert]:
    """A caller that has read the ``fleet`` already passes it."""
    from agent.health.federation_alerts import federation_alerts  # a site never loads these

    alerts = list(_common_alerts(coordinator, coordinator_credential_expiries(coordinator)))
    if not coordinator.jobs_have_room():
        alerts.append(Alert.of(AlertCode.DISK_FULL, "The disk is full, so jobs wait."))
    if problem := coordinator.retraining.problem():
        alerts.append(Alert.of(AlertCode.RETRAINING_FAILED, problem))
    for problem in clock.coordinator_clock_problems(coordinator.audit):
        alerts.append(Alert.of(AlertCode.CLOCK, problem))
    alerts += federation_alerts(coordinator, coordinator.fleet() if fleet is None else fleet)
    return alerts


def usable_disk_bytes(site: HealthStores) -> int:
    """Return the free space above the daemon's dicom.min_free_mb."""
    reserved = settings_in_use(site).dicom.min_free_mb << 20
    return max(shutil.disk_usage(site.home).free - reserved, 0)


def _clock_alerts(site: HealthStores) -> list[Alert]:
    problems = clock.site_clock_problems(site.shared_state, is_member=bool(site.membership()))
    return [Alert.of(AlertCode.CLOCK, each) for each in problems]


def _common_alerts(
    home: "HealthStores | CoordinatorHome", expiries: Iterable[CredentialExpiry]
) -> Iterator[Alert]:
    if lock.is_heartbeat_stale(home.lock):
        yield Alert.of(AlertCode.DAEMON_FAULT, "The daemon does not respond.")
    if fault := home.settings_file.fault():
        still = "Until it is valid, the daemon uses the earlier settings, and cannot restart."
        yield Alert.of(AlertCode.SETTINGS_INVALID, fault.problem, f"{fault.remedy} {still}")
    state = read_daemon_state(home)
    if state.fault:
        yield Alert.of(AlertCode.DAEMON_FAULT, state.fault)
    if state.storing_fault and not home.db.is_damaged:
        yield Alert.of(AlertCode.STORING_FAILED, state.storing_fault)
    for port in (each for each in state.ports if each.is_full):
        problem = f"The {port.name} port is full, so connections are closed or rejected."
        yield Alert.of(AlertCode.PORT_FULL, problem)
    if home.db.is_damaged:
        yield Alert.of(AlertCode.DATABASE_DAMAGED, "The database is damaged.")
    if overdue := overdue_backup(home.home, home.settings.backup):
        yield Alert.of(AlertCode.BACKUP_OVERDUE, overdue)
    yield from filter(None, (expiry.alert for expiry in expiries))


def _storage_alerts(site: HealthStores) -> Iterator[Alert]:
    if stuck := site.spool.count_stuck():
        problem = f"Received studies that cannot be processed, and wait in the spool: {stuck}."
        yield Alert.of(
            AlertCode.STORING_FAILED, problem, "See the log for the cause. Densa keeps trying."
        )
    free, daily = usable_disk_bytes(site), site.disk_growth.bytes_per_day()
    if not free:
        yield Alert.of(
            AlertCode.DISK_FULL,
            "Free disk space is below dicom.min_free_mb, so images are refused.",
        )
    elif free < daily * _DISK_WARNING_DAYS:
        days = count_of(round(free / daily), "day")
        yield Alert.of(AlertCode.DISK_FILLING, f"The disk will be full in {days}.")
    if blocker := scrub_blocker(site.db, site.shared_state):
        yield Alert.of(AlertCode.DISK_FULL, blocker)
    if count := site.pictures.count_damaged():
        yield Alert.of(
            AlertCode.PICTURES_DAMAGED, f"Rendered images that are damaged or lost: {count}."
        )


def _work_alerts(site: HealthStores) -> Iterator[Alert]:
    failing = site.queue.count_failing_by_kind(_ATTEMPTS_BEFORE_ALERT)
    if kinds := [f"{kind} ({n:,})" for kind, n in failing.items() if kind not in _HAVE_OWN_ALERTS]:
        yield Alert.of(AlertCode.WORK_FAILING, f"Queued work keeps failing: {', '.join(kinds)}.")
    if syntaxes := site.shared_state.get(FAILED_SYNTAXES):
        fail = "fail their self-test, and are" if syntaxes[1:] else "fails its self-test, and is"
        problem = f"{join_names(syntaxes)} {fail} not offered."
        yield Alert.of(AlertCode.DECODER_FAILED, problem)


def serving_objection(site: HealthStores) -> str | None:
    """Say why the serving model does not pass validation, if it does not."""
    serving = site.models.serving_id()
    return serving and site.models.get(serving).validation_objection(site.settings.validation)


def _validation_alerts(site: HealthStores) -> Iterator[Alert]:
    """An override's reason is free text, so it stays out of an alert and a support bundle."""
    if (serving := site.models.serving_id()) and (objection := serving_objection(site)):
        yield Alert.of(AlertCode.MODEL_NOT_PASSED, f"Model {serving} serves although {objection}.")


def _model_alerts(site: HealthStores) -> Iterator[Alert]:
    """A backend that is set in inference.backend is used even if it fails the parity check."""
    loaded = (site.shared_state.get(LOADED_MODELS) if lock.is_held(site.lock) else None) or {}
    for state in loaded.values():
        yield from (Alert.of(AlertCode.MODEL, each, "") for each in state.alerts)
    if recall := serving_recall(site.models, site.settings.validation):
        yield Alert.of(AlertCode.MODEL_RECALLED, *recall)
    serving = site.models.serving_id()
    backend = settings_in_use(site).inference.backend
    if not serving or backend == "auto":
        return
    for check in site.backend_selections.parity_checks(serving):
        if check.backend == backend and check.objection and not check.fault:
            problem = f"inference.backend is {backend}, although {check.objection}."
            yield Alert.of(AlertCode.MODEL, problem, "Set it to auto.")


def _feed_alerts(site: HealthStores) -> Iterator[Alert]:
    """Alert when images, labels or results stop. A feed that was never used raises no alert."""
    limits = site.settings.monitor
    pushed, labelled = site.shared_state.get(LAST_PACS_PUSH), site.labels.last_recorded()
    if limits.images_quiet_hours and _is_older(pushed, hours=limits.images_quiet_hours):
        yield Alert.of(
            AlertCode.IMAGES_STOPPED, f"PACS has sent no image since {format_local_time(pushed)}."
        )
    if limits.labels_quiet_days and _is_older(labelled, days=limits.labels_quiet_days):
        yield Alert.of(
            AlertCode.LABELS_STOPPED, f"No label has arrived since {format_local_time(labelled)}."
        )
    if _is_older(oldest := site.outbox.waiting_since(), minutes=limits.outbox_minutes):
        problem = f"Results have waited to be sent since {format_local_time(oldest)}."
        yield Alert.of(AlertCode.OUTBOX_STALLED, problem, site.outbox.last_failure())
    elif failure := site.outbox.last_failure():
        yield Alert.of(AlertCode.DELIVERY_FAILING, "Results cannot be sent.", failure)
    if studies := site.outbox.unsendable_withdrawals():
        corrected = count_of(len(studies), "corrected study", "corrected studies")
        yield Alert.of(
            AlertCode.OUTBOX_STALLED,
            f"The RIS may keep results of {corrected} under the wrong order, "
            "because the messages that withdraw them cannot be sent.",
            "Send the studies again, or remove the results there. "
            f"`densa trace` names the order and the cause of each: {' '.join(studies[:10])}.",
        )


def _federation_alerts(site: HealthStores) -> Iterator[Alert]:
    if not site.membership():
        return
    if problem := policy_acceptance_problem(site):
        yield Alert.of(AlertCode.POLICY_UNACCEPTED, problem)
    elif lock.is_held(site.lock):
        since = site.shared_state.get(DISCONNECTED_SINCE)
        if _is_older(since, minutes=site.settings.monitor.coordinator_minutes):
            problem = f"The coordinator has been unreachable since {format_local_time(since)}."
            yield Alert.of(
                AlertCode.COORDINATOR_UNREACHABLE, problem, site.shared_state.get(CONNECTION_STATE)
            )
        fault = site.shared_state.get(TRAINER_FAULT)
        if fault and not _is_older(fault.at, hours=1):
            yield Alert.of(AlertCode.TRAINER, f"At {format_local_time(fault.at)}, {fault.what}.")
        if cause := site.shared_state.get(TRAINING_FALLBACK):
            yield Alert.of(AlertCode.TRAINING_ON_CPU, f"Training runs on the CPU, because {cause}.")


def _is_older(moment: str | None, **span: float) -> bool:
    return bool(moment and datetime.fromisoformat(moment) + timedelta(**span) < datetime.now(UTC))
