"""Periodic duties that keep a home in order: retention, erasure, alerts and integrity checks."""

import logging
import time
from collections.abc import Callable
from functools import partial

from agent.backup.create import remove_partial_files, remove_staging_dirs
from agent.daemon.clock_monitor import SiteClockMonitor
from agent.daemon.scheduler import Scheduler
from agent.daemon.threads import BULK_LIMIT, HOUR, MINUTE
from agent.delivery.patient_names import delete_expired_identities
from agent.health.alert_codes import Alert, AlertCode
from agent.health.alerts import site_alerts
from agent.health.database_check import record_clean_check
from agent.health.device_drift import update_device_drift
from agent.home.site import Site
from agent.labels.file_import import delete_subgroups_if_disabled
from agent.labels.uploads import remove_expired_uploads
from agent.privacy.erasure import apply_pending_withdrawals, scrub_database
from agent.privacy.retention import delete_expired_data
from agent.results.change_feed import update_change_log
from store.audit import AuditLog
from store.database import Database
from store.site.label_summaries import SummaryRefresher

log = logging.getLogger(__name__)

_YIELD_SECONDS = 0.2


class AlertLogger:
    """Logs each kind of alert when it begins and when it ends."""

    def __init__(self, read: Callable[[], list[Alert]]) -> None:
        self._read = read
        self._logged: set[AlertCode] = set()

    def step(self) -> None:
        alerts = self._read()
        for alert in alerts:
            if alert.code not in {*self._logged, AlertCode.MODEL}:  # the model loader logs those
                log.warning("Alert %s: %s", alert.code, alert)
        for code in self._logged - (present := {alert.code for alert in alerts}):
            log.info("The alert %s has ended.", code)
        self._logged = present


def schedule_housekeeping(site: Site, scheduler: Scheduler) -> None:
    def enforce_erasures() -> None:
        apply_pending_withdrawals(site)
        remove_staging_dirs(site.home)
        scrub_database(site.db, site.shared_state)

    every = scheduler.every
    every(1, "detect-clock-step", SiteClockMonitor(site).step)
    every(1, "flush-audit-log", site.buffered_audit.flush)
    every(5, "refresh-label-summaries", _yielding(SummaryRefresher(site.db).step), BULK_LIMIT)
    every(5, "update-change-log", _yielding(partial(update_change_log, site)), BULK_LIMIT)
    every(10, "enforce-erasures", enforce_erasures, BULK_LIMIT)
    every(30, "update-device-drift", partial(update_device_drift, site), BULK_LIMIT)
    every(30, "log-alerts", AlertLogger(partial(site_alerts, site)).step)
    every(MINUTE, "expire-identities", partial(delete_expired_identities, site), BULK_LIMIT)
    every(MINUTE, "expire-uploads", partial(remove_expired_uploads, site.uploads_folder))
    every(MINUTE, "delete-subgroups", partial(delete_subgroups_if_disabled, site), BULK_LIMIT)
    every(MINUTE, "recheck-damaged-images", site.pictures.recheck_damaged, BULK_LIMIT)
    every(HOUR, "apply-retention", _yielding(partial(delete_expired_data, site)), BULK_LIMIT)
    every(HOUR, "remove-partial-files", partial(remove_partial_files, site.home), BULK_LIMIT)
    schedule_database_checks(site.db, scheduler, partial(record_clean_check, site.shared_state))


def _yielding(step: Callable[[], bool]) -> Callable[[], bool]:
    def run() -> bool:
        has_more = step()
        if has_more:
            time.sleep(_YIELD_SECONDS)  # lets other writers in
        return has_more

    return run


def schedule_database_checks(
    db: Database, scheduler: Scheduler, on_clean: Callable[[], None] = lambda: None
) -> None:
    """The audit log's newest hash goes to the journal, which the service's user cannot rewrite."""

    def check() -> None:
        if not db.damage():
            on_clean()
        if head := AuditLog(db).head():
            log.info("The audit log's newest hash is %s.", head)

    def recheck_if_damaged() -> None:
        if db.is_damaged:
            db.damage()

    scheduler.every(24 * HOUR, "check-database", check, BULK_LIMIT)
    scheduler.every(10 * MINUTE, "recheck-database", recheck_if_damaged, BULK_LIMIT)
