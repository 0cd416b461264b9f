"""Which of a site's threads runs which kind of job."""

import threading
from functools import partial

from agent.daemon.queue_workers import BACKGROUND, LIVE, WorkerConfig
from agent.daemon.scheduler import Scheduler
from agent.daemon.threads import BULK_LIMIT, MODEL_LOADING_LIMIT
from agent.delivery.outbox_sender import OutboxSender
from agent.delivery.pacs_transport import PacsTransport
from agent.delivery.ris_transport import RisTransport
from agent.health.drift_observer import DriftObserver
from agent.home.job_kinds import JobKind
from agent.home.site import Site
from agent.models.shadow import score_in_shadow
from agent.models.validation_worker import run_validation_worker
from agent.pipeline.ingest import ingest_spooled
from agent.pipeline.study_assessment import assess_stored_study
from dicom_bridge.decoding.pool import DecoderPool
from dicom_bridge.intake import Intake
from store.queue import QueuedJob

_MAX_PARALLEL_STUDIES = 6
_MAX_PARALLEL_DELIVERIES = 16


def study_workers(
    site: Site, intake: Intake, decoders: DecoderPool, background_decoders: DecoderPool
) -> list[WorkerConfig]:
    ingest = partial(ingest_spooled, site, decoders)
    ingest_prior = partial(ingest_spooled, site, background_decoders)
    assess = partial(assess_stored_study, site, intake.is_receiving)
    return [
        WorkerConfig("ingest-1", [JobKind.INGEST], ingest, LIVE, _MAX_PARALLEL_STUDIES),
        WorkerConfig("ingest-2", [JobKind.INGEST], ingest, LIVE),
        WorkerConfig("ingest-priors", [JobKind.INGEST], ingest_prior, BACKGROUND),
        WorkerConfig("assess", [JobKind.ASSESS], assess, max_parallel=_MAX_PARALLEL_STUDIES),
    ]


def delivery_workers(site: Site, scheduler: Scheduler) -> list[WorkerConfig]:
    pacs = OutboxSender(site, PacsTransport(site))
    ris = OutboxSender(site, RisTransport(site))
    scheduler.every(1, "follow-pacs-settings", pacs.retry_if_settings_changed)
    scheduler.every(1, "follow-ris-settings", ris.retry_if_settings_changed)
    return [
        WorkerConfig(name, [kind], deliver, max_parallel=_MAX_PARALLEL_DELIVERIES)
        for name, kind, deliver in (
            ("deliver-to-pacs", JobKind.DELIVER_TO_PACS, pacs.deliver),
            ("deliver-to-ris", JobKind.DELIVER_TO_RIS, ris.deliver),
        )
    ]


def model_workers(site: Site, scheduler: Scheduler) -> list[WorkerConfig]:
    shadow = partial(score_in_shadow, site)
    in_child = partial(run_validation_worker, site)
    return [
        WorkerConfig("shadow", [JobKind.SHADOW], shadow, limit_seconds=MODEL_LOADING_LIMIT),
        _drift_worker(site, scheduler),
        WorkerConfig("validate", [JobKind.VALIDATE], in_child, limit_seconds=BULK_LIMIT),
        WorkerConfig(
            "select-backend", [JobKind.SELECT_BACKEND], in_child, limit_seconds=BULK_LIMIT
        ),
    ]


def _drift_worker(site: Site, scheduler: Scheduler) -> WorkerConfig:
    """The lock keeps an observation by the old model out of a new model's reference sets."""
    observer, lock = DriftObserver(site), threading.Lock()

    def reset() -> None:
        with lock:
            observer.reset_on_model_change()

    def observe(job: QueuedJob) -> None:
        with lock:
            observer.observe(job)

    scheduler.every(1, "reset-drift-reference", reset, MODEL_LOADING_LIMIT)
    kinds = [JobKind.OBSERVE_DRIFT_REFERENCE, JobKind.OBSERVE_DRIFT]
    return WorkerConfig("drift", kinds, observe, limit_seconds=MODEL_LOADING_LIMIT)
