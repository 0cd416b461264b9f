"""`densa serve`: the DICOM node, the REST API, the queue's workers and the trainer."""

import logging
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from agent.daemon.http import serving
from agent.daemon.lifecycle import Workers, report, until_signalled
from agent.daemon.supervisor import TrainerSupervisor
from agent.home.site import Site
from agent.web.app import create_app
from agent.workflows.ingest import ingest_spooled
from agent.workflows.kinds import ASSESS, VALIDATE
from agent.workflows.models import welcome_model
from agent.workflows.results import assess_stored
from birads.errors import InputError
from dicom_bridge.decoders import Decoders
from dicom_bridge.receiver import Door, listening
from store import lock
from store.site.spool import INGEST

log = logging.getLogger(__name__)

_QUEUE_POLL_SECONDS = 0.05


def serve_site(site: Site) -> None:
    wait, http, door = until_signalled(), site.settings.http, _door(site)
    with ExitStack() as stack:
        stack.enter_context(lock.exclusive(site.lock))
        shutil.rmtree(site.scratch, ignore_errors=True)
        site.scratch.mkdir(mode=0o700)
        site.spool.recover()
        decoders = stack.enter_context(Decoders())
        trainer = stack.enter_context(TrainerSupervisor(site))
        workers = stack.enter_context(Workers())
        stack.enter_context(listening(door, site.spool, site.scratch))
        app = create_app(site, decoders)
        stack.enter_context(
            serving(app, http.host, http.port, _tls(site), "http.port in densa.toml")
        )
        handlers: dict[str, Callable[[str], None]] = {
            INGEST: partial(ingest_spooled, site, decoders),
            ASSESS: partial(assess_stored, site),
            VALIDATE: partial(welcome_model, site),
        }
        for kind, handle in handlers.items():
            workers.repeat(partial(_work, site, kind, handle), _QUEUE_POLL_SECONDS)
        workers.repeat(trainer.tend, 0.5)
        log.info(
            "Serving DICOM as %s@%s:%d, and %s.", door.ae_title, door.host, door.port, http.url
        )
        wait()


def _tls(site: Site) -> tuple[Path, Path] | None:
    certificate, key = site.settings.http.tls_certificate, site.settings.http.tls_key
    if certificate and key:
        return site.home / certificate, site.home / key
    if certificate or key:
        raise InputError("Only one of http.tls_certificate and http.tls_key is set.", "Set both.")
    return None


def _door(site: Site) -> Door:
    dicom = site.settings.dicom
    return Door(
        ae_title=dicom.ae_title,
        host=dicom.listen_host,
        port=dicom.port,
        peers=dicom.peers,
        max_associations=dicom.max_associations,
        max_object_bytes=dicom.max_object_mb << 20,
        min_free_bytes=dicom.min_free_mb << 20,
    )


def _work(site: Site, kind: str, handle: Callable[[str], None]) -> bool:
    job = site.queue.next(kind)
    if job is None:
        return False
    try:
        handle(job.key)
    except Exception as error:
        report(error, f"Job {job.id} ({kind}) failed, and will be tried again.")
        site.queue.retry(job)
    else:
        site.queue.finish(job)
    return True
