"""The category that a reader gives a study."""

from dataclasses import replace

from agent.labels.stores import LabelStores
from birads.density import Density
from birads.errors import ConflictError, NotFoundError
from birads.label import Label, LabelSource
from birads.label_matching import LabelConflict


def set_reader_label(site: LabelStores, uid: str, density: Density, **who: str) -> None:
    """``who`` is for the audit log: ``by`` for a user, or ``token`` with a token's name."""
    author = f"token {who['token']}" if "token" in who else who.get("by")
    arriving, study = site.spool.waiting(uid), site.studies.get(uid)
    if study is None and not arriving:
        raise unknown_study_error()
    with site.db.transaction():
        label = Label(density, LabelSource.READER, study_uid=uid, edition=5, author=author)
        if patient := site.patients.of_study(uid):  # so that it cannot pass to another's images
            evidence = next((each.text for each in site.patients.evidence(patient, uid)), None)
            label = replace(label, patient=patient, evidence=evidence)
        elif site.label_matches.study(uid):
            raise ConflictError(
                "The category was not saved.", LabelConflict.SEVERAL_PATIENTS.sentence
            )
        elif study and not (arriving or site.images.contents(uid)):
            raise ConflictError(
                "The category was not saved: the study's images have moved to another study.",
                "Record it there.",
            )
        site.labels.add(label)
        site.audit.record("label_set", study=study and study.reference, **who)


def withdraw_reader_label(site: LabelStores, label: Label, by: str) -> None:
    """Record a withdrawal. It names the label's patient, so a correction moves both or neither."""
    with site.db.transaction():
        study = site.studies.get(label.study_uid or "")
        site.labels.add(replace(label, density=None, author=by, withdrawn_author=label.author))
        site.audit.record(
            "label_withdrawn", study=study and study.reference, by=by, author=label.author
        )


def unknown_study_error() -> NotFoundError:
    return NotFoundError(
        "No study with this UID has reached Densa.",
        "Check the UID, and send the study from PACS. An upload is not stored.",
    )
