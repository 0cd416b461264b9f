"""`densa serve`: the DICOM node, HL7, the REST API, the queue's workers and the trainer."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from agent.backfill.fetcher import BackfillWorker
from agent.daemon.change_poller import ChangePoller
from agent.daemon.housekeeping import schedule_housekeeping
from agent.daemon.http import serve_http, tls_files
from agent.daemon.lifecycle import install_stop_signals, raise_file_limit
from agent.daemon.listeners import (
    create_intake,
    mllp_listener_config,
    storage_scp_config,
    working_syntaxes,
)
from agent.daemon.queue_workers import QueueWorkers
from agent.daemon.scheduler import Duty, Scheduler
from agent.daemon.site_workers import delivery_workers, model_workers, study_workers
from agent.daemon.state_reporter import DaemonStatePublisher
from agent.daemon.storage_probe import StorageProbe
from agent.daemon.threads import BULK_LIMIT, MODEL_LOADING_LIMIT, WatchedThreads
from agent.daemon.trainer_supervisor import TrainerSupervisor
from agent.daemon.watchdog import Watchdog
from agent.delivery.reassessment import requeue_held_corrections
from agent.health.fleet_reporting import FleetReporter
from agent.home.job_kinds import JobKind
from agent.home.site import Site
from agent.labels.hl7_handler import handle_hl7_message
from agent.models.model_loader import ModelLoader, return_free_memory
from agent.privacy.erasure import apply_pending_withdrawals
from agent.web.app import create_app
from agent.web.stow import add_stow
from dicom_bridge.decoding.pool import DecoderPool
from dicom_bridge.network.storage_scp import run_storage_scp
from enrollment.connection_limits import ConnectionLimiter
from ris_bridge.hl7.listener import run_mllp_listener
from store import lock
from store.site.pictures import load_png_codec

log = logging.getLogger(__name__)

_BACKGROUND_DECODER_IDLE_SECONDS = 30


def serve_site(site: Site) -> None:
    wait_for_stop_signal = install_stop_signals()
    with run_site(site):
        wait_for_stop_signal()


@contextmanager
def run_site(site: Site) -> Iterator[Scheduler]:
    """Run the daemon in background threads. Its ports are open on entry."""
    dicom, http, hl7 = site.settings.dicom, site.settings.http, site.settings.hl7
    with ExitStack() as stack:
        stack.enter_context(lock.exclusive(site.lock))
        raise_file_limit()
        state = stack.enter_context(DaemonStatePublisher(site))
        _recover(site)
        stack.callback(shutil.rmtree, site.uploads_folder, ignore_errors=True)

        create_pool = partial(DecoderPool, screening=lambda: site.settings.screening)
        decoders = stack.enter_context(create_pool())
        background_decoders = stack.enter_context(create_pool(background=True))
        model_loader = ModelLoader(site, decoders)
        syntaxes = working_syntaxes(site, decoders)
        trainer = stack.enter_context(TrainerSupervisor(site))
        intake = stack.enter_context(create_intake(site, syntaxes))
        storage = StorageProbe(site, intake)
        threads = stack.enter_context(WatchedThreads())
        scheduler = Scheduler(threads)
        watchdog = Watchdog(threads)

        if dicom.enabled:
            scp = storage_scp_config(site, syntaxes)
            state.watch(stack.enter_context(run_storage_scp(scp, intake)))
        if hl7.enabled:
            handle = partial(handle_hl7_message, site)
            state.watch(stack.enter_context(run_mllp_listener(mllp_listener_config(site), handle)))
        tls = tls_files(site.home, http)
        app = create_app(site, decoders, lambda: watchdog.fault, lambda: storage.fault)
        stow = add_stow(app, intake, dicom.max_associations)

        def watch_http(port: ConnectionLimiter) -> None:
            stow.refusals = port.refusals
            state.watch(port)

        reload_certificate = stack.enter_context(
            serve_http(app, http.host, http.port, tls, "http.port in densa.toml", watch_http)
        )
        stack.callback(app.state.stopping.set)

        workers = QueueWorkers(site.queue, threads)
        every, poller = scheduler.every, ChangePoller(scheduler)
        publish = every(1, "publish-state", lambda: state.publish(watchdog.fault, storage.fault))
        poller.on_change(lambda: (state.port_refusals(), storage.fault), publish)
        poller.on_change(
            lambda: (site.db.data_version(), site.settings),
            every(1, "load-models", model_loader.step, MODEL_LOADING_LIMIT),
            every(1, "supervise-trainer", trainer.ensure_running),
            _schedule_backfill(BackfillWorker(site, intake, syntaxes, workers.is_busy), scheduler),
        )
        every(1, "sweep-partial-objects", intake.sweep)
        every(1, "probe-storage", storage.step)
        every(5, "return-free-memory", return_free_memory)
        rest = partial(background_decoders.rest, _BACKGROUND_DECODER_IDLE_SECONDS)
        every(5, "stop-background-decoders", rest)
        every(30, "stop-spare-decoders", decoders.stop_idle_spares)
        every(30, "queue-model-jobs", model_loader.queue_due_jobs, BULK_LIMIT)
        every(30, "forget-old-operations", app.state.operations.forget_old)
        every(30, "reload-certificate", reload_certificate)
        every(30, "send-fleet-report", FleetReporter(site).step, BULK_LIMIT)
        schedule_housekeeping(site, scheduler)
        configs = [
            *study_workers(site, intake, decoders, background_decoders),
            *delivery_workers(site, scheduler),
            *model_workers(site, scheduler),
        ]
        workers.start(configs, poller)

        node = f"DICOM as {dicom.address}, and " if dicom.enabled else ""
        status = f"Serving {node}{http.url}."
        watchdog.start(site.lock, http.host, http.port, has_tls=http.has_tls, status=status)
        if hl7.enabled:
            log.info("Serving HL7 on %s:%d.", hl7.listen_host, hl7.port)
        try:
            yield scheduler
        finally:
            watchdog.stop()


def _recover(site: Site) -> None:
    """Clear up after the last run, which may have been killed, and resume its work."""
    shutil.rmtree(site.scratch, ignore_errors=True)
    site.scratch.mkdir(mode=0o700, exist_ok=True)
    load_png_codec()
    site.spool.recover()
    apply_pending_withdrawals(site)
    site.queue.retry_now(JobKind.DELIVER_TO_PACS)
    site.queue.retry_now(JobKind.DELIVER_TO_RIS)
    requeue_held_corrections(site)


def _schedule_backfill(backfill: BackfillWorker, scheduler: Scheduler) -> Duty:
    def step() -> bool:
        has_more = backfill.step()
        if seconds := backfill.pause_left():
            scheduler.run_soon(duty, after_seconds=seconds)
        return has_more

    duty = Duty("backfill", step, 1, BULK_LIMIT)
    return scheduler.add(duty)
