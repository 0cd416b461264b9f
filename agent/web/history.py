"""The routes of a patient's history."""

from typing import Annotated

from fastapi import APIRouter, Query

from agent.results.history import PatientHistory, history_of_patient, history_of_study
from agent.web.authentication import CurrentSite
from agent.web.studies import ReadToken, StudyUid

router = APIRouter(prefix="/v1")


@router.get("/studies/{study_instance_uid}/history")
def get_study_history(
    site: CurrentSite, token: ReadToken, study_instance_uid: StudyUid
) -> PatientHistory:
    """List this study and the other studies of its patient, with their results and labels."""
    return history_of_study(site, study_instance_uid, token.reader)


@router.get("/history")
def get_patient_history(
    site: CurrentSite,
    token: ReadToken,
    patient_id: Annotated[
        str, Query(min_length=1, max_length=256, description="An ID, or ID^^^ISSUER.")
    ],
) -> PatientHistory:
    """List a patient's studies, with their results and labels. Any of her merged IDs will do.

    The list is empty if none has arrived.
    """
    return history_of_patient(site, patient_id, token.reader)
