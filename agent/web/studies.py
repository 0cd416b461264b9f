"""The results of the studies that PACS sent, and the reader's own category."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator

import birads.label
from agent.home.site import Site
from agent.web.access import ThisSite, needs
from agent.web.waiting import Wait, until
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
async def find_studies(
    request: Request,
    site: ThisSite,
    accession_number: Annotated[str, Query(min_length=1, max_length=256)],
    wait: Wait = 0,
) -> Studies:
    """List the studies with this accession number. The list is empty if none has arrived."""

    def look() -> list[Result]:
        return _results(site, site.studies.with_accession(accession_number.strip()))

    return Studies(studies=await _settled(request, site, look, wait))


@router.get("/{study_instance_uid}", dependencies=[needs(Scope.READ)])
async def get_study(
    request: Request, site: ThisSite, study_instance_uid: StudyUid, wait: Wait = 0
) -> Result:
    """Get a study's latest result."""
    results = await _settled(request, site, lambda: _results(site, [study_instance_uid]), wait)
    if not results:
        raise _unknown_study()
    return results[0]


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


def _results(site: Site, uids: list[str]) -> list[Result]:
    return [result for uid in uids if (result := current_result(site, uid))]


async def _settled(
    request: Request, site: Site, look: Callable[[], list[Result]], seconds: float
) -> list[Result]:
    """A result counts as shown only once it is really on its way."""

    def is_final(results: list[Result]) -> bool:
        return bool(results) and all(result.status != "pending" for result in results)

    results = await until(request, look, is_final, seconds)
    return await run_in_threadpool(lambda: [show(site, result) for result in results])


def _unknown_study() -> NotFoundError:
    return NotFoundError(
        "No study with this UID has reached Densa.",
        "Check the UID, and send the study from PACS. An upload is not stored.",
    )
