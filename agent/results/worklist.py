"""The console's worklist: recent studies, with filters and search."""

import re
from dataclasses import dataclass, replace
from datetime import date
from itertools import islice
from typing import Literal

from agent.delivery.patient_names import shows_patient_names
from agent.delivery.recipient_identity import verified_identity
from agent.delivery.standing_result import standing_result
from agent.delivery.withholding import is_withheld
from agent.privacy.patient_lookup import pseudonyms_under_any_issuer
from agent.results.stores import ResultStores
from agent.results.visibility import disclose_results, mask_if_withheld
from birads.dates import parse_date
from birads.density import Density
from birads.header import PatientId
from birads.name_search import id_query, name_query
from birads.result import Result
from store.site.worklist import MAX_FOUND, WorklistRecord

WorklistFilter = Literal["all", "not_assessed", "borderline", "disagreement"]

WORKLIST_PAGE_SIZE = 50
MAX_STUDIES_SCANNED = 1000
"""How many studies a filter goes through for one page."""


@dataclass(frozen=True)
class PatientDemographics:
    name: str
    id: str
    issuer: str
    born: date | None


@dataclass(frozen=True)
class WorklistRow:
    """Without a ``result``, a study is pending, or ``is_density_hidden`` until it is opened."""

    reference: str
    accession: str | None
    day: date | None
    person: PatientDemographics | None
    result: Result | None
    is_density_hidden: bool
    label: Density | None


@dataclass(frozen=True)
class WorklistPage:
    """``older`` and ``newer`` are the references from which the neighbouring pages go on.

    A search that ``is_cut`` may match more studies than it shows.
    """

    rows: list[WorklistRow]
    older: str | None
    newer: str | None
    is_cut: bool


def load_worklist_page(
    site: ResultStores,
    only: WorklistFilter,
    text: str,
    after: str,
    by: str,
    *,
    towards_newer: bool = False,
) -> WorklistPage:
    """Return the page that follows the study ``after``, or the first if that study is gone."""
    count = WORKLIST_PAGE_SIZE if only == "all" else MAX_STUDIES_SCANNED
    found = _search(site, text) if text else None
    lines = site.worklist.lines(count + 1, after, found, oldest_first=towards_newer)
    if after and not lines:
        return load_worklist_page(site, only, text, "", by)
    matches = (line for line in lines[:count] if _matches_filter(site, line, only))
    chosen = list(islice(matches, WORKLIST_PAGE_SIZE))
    back = lines[0].reference if after else None
    onward = lines[count - 1].reference if len(lines) > count else None
    if next(matches, None):
        onward = chosen[-1].reference
    if towards_newer:
        chosen, back, onward = chosen[::-1], onward, back
    rows = read_rows(site, chosen, reveal_densities=site.settings.console.worklist_densities)
    return WorklistPage(disclose_rows(site, rows, by), onward, back, len(found or ()) >= MAX_FOUND)


def read_rows(
    site: ResultStores, lines: list[WorklistRecord], *, reveal_densities: bool
) -> list[WorklistRow]:
    """Return rows that must pass `disclose_rows` before anyone sees them."""
    has_names = shows_patient_names(site.settings, site.users)

    def row(line: WorklistRecord) -> WorklistRow:
        result = standing_result(site, line.uid)
        is_hidden = bool(result and result.density) and not (
            reveal_densities or site.studies.was_shown(line.uid)
        )
        return WorklistRow(
            reference=line.reference,
            accession=line.accession,
            day=parse_date(line.study_date),
            person=patient_demographics(site, line.uid) if has_names else None,
            result=None if is_hidden else listed_result(site, result),
            is_density_hidden=is_hidden,
            label=site.label_matches.density(line.uid),
        )

    return [*map(row, lines)]


def listed_result(site: ResultStores, result: Result | None) -> Result | None:
    return mask_if_withheld(site, result) if result and result.status != "pending" else None


def disclose_rows(site: ResultStores, rows: list[WorklistRow], by: str) -> list[WorklistRow]:
    shown = iter(disclose_results(site, [row.result for row in rows if row.result], by))
    return [replace(row, result=next(shown)) if row.result else row for row in rows]


def patient_demographics(site: ResultStores, uid: str) -> PatientDemographics | None:
    """A study that names two patients has none."""
    identity = verified_identity(site, uid, site.patients.of_study(uid))
    if identity is None:
        return None
    known = identity.attributes
    name = next(filter(None, known.get("PatientName", "").split("=")), "")
    family, *given = [*re.split(r"\s*\^\s*", name)[:3], ""]
    return PatientDemographics(
        name=", ".join(filter(None, (family, " ".join(given).strip()))),
        id=known.get("PatientID", ""),
        issuer=known.get("IssuerOfPatientID", ""),
        born=parse_date(known.get("PatientBirthDate")),
    )


def _search(site: ResultStores, text: str) -> list[str]:
    """The start of an ID counts only if no patient has the text as her whole ID."""
    patients = {
        patient
        for typed in {text, text.upper(), text.lower()}
        for patient in pseudonyms_under_any_issuer(
            site.patients, site.withdrawals, PatientId.parse(typed)
        )
    }
    found = site.worklist.of_patients([*patients])
    if shows_patient_names(site.settings, site.users):
        found = found or site.worklist.by_terms(id_query(text, whole=True))
        id_start = [] if found else id_query(text, whole=False)
        found |= site.worklist.by_terms(name_query(text), id_start)
    return [*found | site.worklist.by_number(text)]


def _matches_filter(site: ResultStores, line: WorklistRecord, only: WorklistFilter) -> bool:
    """A filter must not give away what is withheld."""
    if only == "all":
        return True
    if only == "not_assessed":
        standing = standing_result(site, line.uid) if line.status == only else None
        return standing is not None and standing.status == only
    is_wanted = line.borderline if only == "borderline" else line.may_disagree
    if not is_wanted or (
        only == "disagreement" and site.label_matches.density(line.uid) in (None, line.density)
    ):
        return False
    result = site.studies.latest_result(line.uid)
    return result is not None and not is_withheld(site, result)
