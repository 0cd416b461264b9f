"""The results of the studies that PACS sent, and the reader's own category."""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BeforeValidator

import birads.label
from agent.web.access import ThisSite, needs
from agent.workflows.results import current_result
from agent.workflows.showing import show
from birads.density import Density
from birads.errors import NotFoundError
from birads.label import Source
from birads.result import Result
from birads.value import Value
from enrollment.scopes import Scope
from enrollment.tokens import Token

router = APIRouter(prefix="/v1/studies")

StudyUid = Annotated[str, Path(max_length=256)]


class Studies(Value):
    studies: list[Result]


class Label(Value):
    density: Annotated[Density, BeforeValidator(lambda given: str(given).strip().lower())]


@router.get("", dependencies=[needs(Scope.READ)])
def find_studies(
    site: ThisSite, accession_number: Annotated[str, Query(min_length=1, max_length=256)]
) -> Studies:
    """List the studies with this accession number. The list is empty if none has arrived."""
    uids = site.studies.with_accession(accession_number.strip())
    results = filter(None, (current_result(site, uid) for uid in uids))
    return Studies(studies=[show(site, result) for result in results])


@router.get("/{study_instance_uid}", dependencies=[needs(Scope.READ)])
def get_study(site: ThisSite, study_instance_uid: StudyUid) -> Result:
    """Get a study's latest result."""
    result = current_result(site, study_instance_uid)
    if result is None:
        raise _unknown_study()
    return show(site, result)


@router.put("/{study_instance_uid}/label")
def put_label(
    site: ThisSite,
    study_instance_uid: StudyUid,
    label: Label,
    token: Annotated[Token, needs(Scope.LABEL)],
) -> Label:
    """Record the reader's category. It goes before one from a report or an export."""
    arriving = site.spool.waiting(study_instance_uid)
    study = site.studies.get(study_instance_uid)
    if study is None and not arriving:
        raise _unknown_study()
    reading = birads.label.Label(
        label.density, Source.READER, study_uid=study_instance_uid, edition=5
    )
    with site.db.transaction():
        site.labels.add(reading)
        site.audit.record("label_set", study=study and study.reference, token=token.name)
    return label


def _unknown_study() -> NotFoundError:
    return NotFoundError(
        "No study with this UID has reached Densa.",
        "Check the UID, and send the study from PACS or post it to /v1/predictions.",
    )
