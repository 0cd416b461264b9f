"""What a backfill asks of an archive, over DIMSE or over DICOMweb."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom.dataset import Dataset

from birads.dates import parse_date
from birads.errors import DensaError
from dicom_bridge.attributes import get_number, get_text, get_texts
from dicom_bridge.query_retrieve.search import FindResponse, StudyMatch, StudyQuery
from dicom_bridge.query_retrieve.series_selection import image_return_keys, select_series

MAX_FIND_MATCHES = 10_000
RETRIEVE_SECONDS = 600  # an archive may have to recall a study from slow storage
PROBE_ACCESSION = "DENSA-PROBE"

_TIME = re.compile(r"([01]\d|2[0-3])(?::?([0-5]\d))?(?::?([0-5]\d))?", re.ASCII)


class QueryRetrieveError(DensaError):
    """PACS was reached, and failed at this one request."""


@dataclass(frozen=True)
class Matches:
    """The flags are those of a `FindResponse`."""

    datasets: list[Dataset]
    cut_short: bool
    is_complete: bool = False


class Archive(ABC):
    """A connection, for one thread. ``is_open`` is false once a request has got no response."""

    is_open = True

    def find(self, query: StudyQuery) -> FindResponse:
        keys = dict.fromkeys(("StudyInstanceUID", "StudyDate", "StudyTime", "PatientID"), "")
        keys["AccessionNumber"] = query.accession or ""
        keys["ModalitiesInStudy"] = "MG" if query.days else ""
        if query.days:
            keys["StudyDate"] = "-".join(f"{day:%Y%m%d}" for day in sorted(set(query.days)))
        if query.seconds:
            keys["StudyTime"] = _time_range(*query.seconds)
        if query.id_suffix:
            keys["PatientID"] = f"*{query.id_suffix}"
        matches = self._find("STUDY", **keys)
        studies = [_study_match(each) for each in matches.datasets]
        return FindResponse(studies, matches.cut_short, matches.is_complete)

    def find_series(self, study: str, classes: Sequence[str]) -> list[str] | None:
        """List the series that are worth retrieving, or None if PACS omits any series."""
        try:
            counts = self._find("STUDY", StudyInstanceUID=study, NumberOfStudyRelatedSeries="")
            matches = self._find("SERIES", StudyInstanceUID=study, SeriesInstanceUID="")
            series = {get_text(each, "SeriesInstanceUID") for each in matches.datasets}
            stated = max(
                (get_number(each, "NumberOfStudyRelatedSeries", 0) for each in counts.datasets),
                default=0,
            )
            if matches.cut_short or len(series) < max(stated, 1) or "" in series:
                return None
            images = {each: self._find_images(study, each, classes) for each in sorted(series)}
            return select_series(images, classes)
        except QueryRetrieveError:
            return None

    @abstractmethod
    def retrieve(self, study: str, series: str | None) -> None:
        """Retrieve a series, or without one the whole study, and return when it has arrived."""

    @abstractmethod
    def nothing_arrived_error(self) -> QueryRetrieveError:
        """The error for a study that was retrieved without a failure, and without an image."""

    @abstractmethod
    def _find(self, level: str, **keys: str) -> Matches:
        """Query at the level STUDY, SERIES or IMAGE. An empty key is returned, and not matched."""

    def _find_images(self, study: str, series: str, classes: Sequence[str]) -> list[Dataset]:
        keys = {"StudyInstanceUID": study, "SeriesInstanceUID": series}
        return self._find("IMAGE", **keys, **image_return_keys(classes)).datasets


def _time_range(start: int, end: int) -> str:
    """Format a TM range so that adjacent ranges leave no gap, even if PACS compares text."""
    low, high = (
        f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}" for second in (start, end)
    )
    return f"{low[:2]}{low[2:].removesuffix('00').removesuffix('00')}-{high}.999999"


def _study_match(match: Dataset) -> StudyMatch:
    time = _TIME.match(get_text(match, "StudyTime"))
    hours, minutes, seconds = (int(each or 0) for each in time.groups()) if time else (0, 0, 0)
    return StudyMatch(
        uid=get_text(match, "StudyInstanceUID"),
        accession=get_text(match, "AccessionNumber") or None,
        day=parse_date(get_text(match, "StudyDate")),
        second=3600 * hours + 60 * minutes + seconds if time else None,
        patient_id=get_text(match, "PatientID"),
        modalities=tuple(filter(None, get_texts(match, "ModalitiesInStudy"))),
    )
