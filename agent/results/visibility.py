"""Mask withheld results, and record each result that is shown to a reader."""

import logging
import sqlite3
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from agent.delivery.withholding import is_withheld
from agent.home.audit_events import RESULT_READ
from agent.results.stores import ResultStores
from birads.reasons import Reason
from birads.result import Result
from store.site.studies import StudyRecord

log = logging.getLogger(__name__)

_STUDY_FIELDS = {"study_instance_uid", "accession_number", "study_date", "revision"}


class ReadChannel(StrEnum):
    """A way to read many results at once. The audit log has it as ``via``."""

    EXPORT = "export"
    FEED = "feed"
    HISTORY = "history"


class Disclosure(NamedTuple):
    """A study that a reader gets, and whether she gets its density."""

    study: StudyRecord
    has_density: bool


def mask_if_withheld(site: ResultStores, result: Result) -> Result:
    if not is_withheld(site, result):
        return result
    return Result(
        **result.model_dump(include=_STUDY_FIELDS),
        status="not_assessed",
        reason=Reason.WITHHELD,
        detail=Reason.WITHHELD.sentence,
        notice=result.notice,
    )


def disclose_result(site: ResultStores, result: Result, by: str | None = None) -> Result:
    return disclose_results(site, [result], by)[0]


def disclose_results(
    site: ResultStores, results: Sequence[Result], by: str | None, via: ReadChannel | None = None
) -> list[Result]:
    """Every result that a reader waits for passes here."""
    shown = [mask_if_withheld(site, result) for result in results]
    try:
        site.studies.mark_shown(
            *(each.study_instance_uid or "" for each in shown if each.status == "assessed")
        )
    except sqlite3.OperationalError as error:  # a full disk must not keep a reader waiting
        log.error("A result was shown, and that could not be recorded (%s).", error)
    # A lookup that is still pending tells nothing. A history gives the study's label even then.
    told = [each for each in shown if via or each.status != "pending"]
    audit_result_access(site, [each.study_instance_uid for each in told], by, via)
    return shown


def record_disclosures(
    site: ResultStores, disclosures: Sequence[Disclosure], by: str, via: ReadChannel
) -> None:
    """Call it before masked results leave in bulk. Unlike a lookup, they wait for the record."""
    with site.db.transaction():
        site.studies.mark_shown(*(each.study.uid for each in disclosures if each.has_density))
        references = [each.study.reference for each in disclosures]
        site.audit.record(RESULT_READ, studies=references, by=by, via=via)


def audit_result_access(
    site: ResultStores, uids: Sequence[str | None], by: str | None, via: ReadChannel | None = None
) -> None:
    """An upload that is not stored has no reference."""
    if uids:
        studies = (site.studies.get(uid or "") for uid in uids)
        site.buffered_audit.record(
            RESULT_READ,
            studies=[each and each.reference for each in studies],
            by=by,
            **({"via": via} if via else {}),
        )
