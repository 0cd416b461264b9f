"""What a reader gets to see of a result, and the record that one has."""

import logging
import sqlite3

from agent.home.site import Site
from birads.reasons import Reason
from birads.result import Result

log = logging.getLogger(__name__)


def is_withheld(site: Site, result: Result) -> bool:
    """The lot falls by the study's UID. A study that has been shown stays shown."""
    uid, share = result.study_instance_uid or "", site.live_settings.labels.withhold_share
    is_drawn = share > 0 and site.lot(f"withhold {uid}".encode()) < share
    return is_drawn and result.status == "assessed" and not site.studies.was_shown(uid)


def show(site: Site, result: Result) -> Result:
    """Every result passes here on its way to a reader."""
    if is_withheld(site, result):
        return Result(
            **result.model_dump(include={"study_instance_uid", "accession_number", "revision"}),
            status="not_assessed",
            reason=Reason.WITHHELD,
            detail=Reason.WITHHELD.sentence,
            notice=result.notice,
        )
    if result.status == "assessed" and result.study_instance_uid:
        try:
            site.studies.mark_shown(result.study_instance_uid)
        except sqlite3.OperationalError as error:  # a full disk must not keep a reader waiting
            log.error("A result was shown, and that could not be recorded (%s).", error)
    return result
