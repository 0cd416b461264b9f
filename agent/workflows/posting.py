"""Decide which results go to PACS and the RIS, and keep the names that they need there."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta

from pydicom import uid

from agent.home.pacs_settings import Results
from agent.home.site import Site
from agent.workflows.age import is_old
from agent.workflows.kinds import (
    ASSESS,
    DELIVER,
    DELIVER_TO_RIS,
    MESSAGE,
    REPORT,
    RESULT_SENT,
    SUMMARY,
)
from agent.workflows.showing import is_withheld
from birads.header import Identity
from birads.reading import Reading
from birads.reasons import Reason
from birads.result import Result
from store.queue import Job, Priority
from store.site.outbox import Entry, State

_SWITCHED_OFF = "The site has switched this off. See results.pacs and results.ris."
_NO_IDENTITY = "The patient's name and ID are not kept. Send the study again."
_NO_PROMOTED_MODEL = "No promoted model stands behind this result."
_OLD = "The study is older than dicom.old_after_days."
_NO_PATIENT = "The study does not name exactly one patient."
_WITHHELD = "The result is withheld. See labels.withhold_share."
_NO_MAMMOGRAM = "The study holds no mammogram."

_RECHECK_SECONDS = 0.5
_REPORT_CLASSES = {
    "comprehensive-3d": uid.Comprehensive3DSRStorage,
    "comprehensive": uid.ComprehensiveSRStorage,
}
_NO_RESULT_DUE = (Reason.OWN_RESULT, Reason.NOT_A_MAMMOGRAM)


def wanted_classes(settings: Results) -> dict[str, str]:
    """The SOP class of each kind of object that the site sends."""
    classes = {
        REPORT: _REPORT_CLASSES.get(settings.report),
        SUMMARY: uid.SecondaryCaptureImageStorage if settings.summary else None,
    }
    wanted = {kind: each for kind, each in classes.items() if each and settings.pacs}
    return wanted | ({MESSAGE: "ORU^R01"} if settings.ris else {})


def post(site: Site, result: Result, patient: str | None) -> None:
    """Enter a study's latest result in the outbox. Call it in the transaction that stores it."""
    study = result.study_instance_uid
    assert study is not None
    due = [entry for entry in site.outbox.entries(study) if entry.is_due]
    for entry in due:
        if entry.revision < result.revision:
            site.outbox.give_up(entry, State.SUPERSEDED)
    entries = site.outbox.entries(study)
    arrived = [entry for entry in entries if entry.may_have_arrived]
    # A result that is withdrawn for want of one patient goes where its predecessor went.
    patient = patient or (arrived[-1].patient if arrived else None)
    held = _objection(site, result, patient, has_gone=bool(arrived), was_due=bool(due))
    gist = _gist(result, patient, site.images.contents(study))
    classes = {
        kind: sop_class
        for kind, sop_class in wanted_classes(site.live_settings.results).items()
        if _is_news([each for each in entries if each.kind == kind], result.revision, gist, held)
    }
    site.outbox.post(study, result.revision, patient, gist, classes, held)
    for job in {DELIVER_TO_RIS if kind == MESSAGE else DELIVER for kind in classes if not held}:
        site.queue.put(job, study)


def cleared(site: Site, entry: Entry) -> tuple[Result, Identity] | None:
    """What an entry that is due says, and of whom. If it may no longer go, it is held instead."""
    result = site.studies.result(entry.study_uid, entry.revision)
    identity = site.identities.get(entry.study_uid, entry.patient)
    if entry.kind not in wanted_classes(site.live_settings.results):
        site.outbox.give_up(entry, State.HELD, _SWITCHED_OFF)
    elif not (result.model and site.models.was_promoted(result.model.id)):
        site.outbox.give_up(entry, State.HELD, _NO_PROMOTED_MODEL)
        assess_again(site, [entry.study_uid])
    elif identity is None:
        site.outbox.give_up(entry, State.HELD, _NO_IDENTITY)
    elif is_withheld(site, result):
        site.outbox.give_up(entry, State.HELD, _WITHHELD)
    else:
        return result, identity
    return None


def awaits_revision(site: Site, job: Job) -> bool:
    """Put a delivery off while a later revision is coming."""
    is_coming = bool(site.spool.waiting(job.key)) or site.queue.holds(ASSESS, job.key)
    if is_coming:
        site.queue.postpone(job, _RECHECK_SECONDS)
    return is_coming


def note_sent(site: Site, entry: Entry, to: str) -> None:
    study = site.studies.get(entry.study_uid)
    with site.db.transaction():
        site.outbox.sent(entry)
        site.audit.record(
            RESULT_SENT,
            study=study and study.reference,
            revision=entry.revision,
            kind=entry.kind,
            to=to,
        )


def shows_names(site: Site) -> bool:
    console = site.live_settings.console
    return console.names and (bool(console.trusted_proxies) or site.users.exist())


def keeps_names(site: Site) -> bool:
    return site.live_settings.results.go_anywhere or shows_names(site)


def keep_identity(
    site: Site, reading: Reading, reconsider: Callable[[str], None], is_pushed: bool
) -> None:
    """Keep a name only where a result may go, or for the console where PACS has sent the study
    unasked. A result that was held for want of the name can then go."""
    header, identity = reading.header, reading.identity
    if not (header and identity and keeps_names(site)):
        return
    study, patient = header.study_instance_uid, site.patients.of_header(header)
    if reading.reason in _NO_RESULT_DUE or site.identities.get(study, patient) == identity:
        return
    has_gone = any(entry.may_have_arrived for entry in site.outbox.entries(study))
    if has_gone or not is_old(site, header.study_date) or (is_pushed and shows_names(site)):
        with site.db.transaction():
            site.identities.keep(study, patient, identity)
            if site.studies.latest_result(study):
                reconsider(study)


def retake_corrections(site: Site) -> None:
    """A correction to PACS that was held for want of a model is made anew once one serves."""
    assess_again(site, site.outbox.held_corrections(_NO_PROMOTED_MODEL))


def assess_again(site: Site, studies: Iterable[str]) -> None:
    """With the model that serves now, if there is one."""
    with site.db.transaction():
        for study in studies if site.models.serving_id() else ():
            if not site.queue.holds(ASSESS, study):
                site.queue.put(ASSESS, study, Priority.BACKGROUND)


def forget_identities(site: Site) -> None:
    days = site.live_settings.results.keep_identity_days if keeps_names(site) else 0
    site.identities.forget_before(datetime.now(UTC) - timedelta(days=days))


def _objection(
    site: Site, result: Result, patient: str | None, *, has_gone: bool, was_due: bool
) -> str | None:
    """Once a result is in PACS it is kept right, whatever has become of its study. One that
    was due stays so, however long PACS is down."""
    study = site.studies.get(result.study_instance_uid or "")
    assert study is not None
    if result.model is None:
        return _NO_PROMOTED_MODEL
    if is_withheld(site, result):
        return _WITHHELD
    if not has_gone:
        if not was_due and is_old(site, study.study_date):
            return _OLD
        if all(image.reason in _NO_RESULT_DUE for image in result.images):
            return _NO_MAMMOGRAM
        if patient is None:
            return _NO_PATIENT
    return None if site.identities.get(study.uid, patient) else _NO_IDENTITY


def _is_news(entries: list[Entry], revision: int, gist: str, held: str | None) -> bool:
    last = entries[-1] if entries else None
    if last and last.revision == revision and (last.is_due or (held and last.note == held)):
        return False
    arrived = [entry for entry in entries if entry.may_have_arrived]
    return not (arrived and arrived[-1].state is State.SENT and arrived[-1].gist == gist)


def _gist(result: Result, patient: str | None, contents: Mapping[str | None, str]) -> str:
    """The same categories from the same images are not worth a reader's attention again."""
    gist = [
        patient,
        result.accession_number,
        result.reason,
        result.density,
        result.notice,
        {side: breast.density for side, breast in (result.breasts or {}).items()},
        [contents.get(image.sop_instance_uid) for image in result.images if image.used],
    ]
    return hashlib.sha256(json.dumps(gist, sort_keys=True).encode()).hexdigest()
