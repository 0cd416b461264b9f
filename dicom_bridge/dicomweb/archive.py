"""Search an archive by QIDO-RS, and retrieve from it by WADO-RS."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from pydicom import config
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from birads.errors import InputError
from dicom_bridge.attributes import get_text
from dicom_bridge.dicomweb.archive_session import (
    ArchiveConfig,
    ArchiveSession,
    StatusError,
    open_archive_client,
)
from dicom_bridge.dicomweb.http_session import NoAnswerError
from dicom_bridge.dicomweb.multipart import DICOM, RELATED, MultipartReader, parse_media_type
from dicom_bridge.dicomweb.receiver import InstanceReceiver
from dicom_bridge.intake import FailureReason, Intake, Refusal
from dicom_bridge.network.association import HANDSHAKE_SECONDS
from dicom_bridge.network.negotiation import MAX_UID_LENGTH
from dicom_bridge.query_retrieve.archive import (
    MAX_FIND_MATCHES,
    PROBE_ACCESSION,
    RETRIEVE_SECONDS,
    Archive,
    Matches,
    QueryRetrieveError,
)
from store.site.spool import Arrival

if TYPE_CHECKING:
    from dicomweb_client import DICOMwebClient

PAGE_SIZE = 100
"""Azure refuses a limit above 200."""

_ACCEPT_UNCOMPRESSED = f'{RELATED}; type="{DICOM}"'
_ACCEPT_AS_STORED = f"{_ACCEPT_UNCOMPRESSED}; transfer-syntax=*"
_STUDY_NOT_FOUND = "Check that it still has the study, and has it under only one patient."
_UID_IN_PATH = re.compile(rf"\w[\w.-]{{0,{MAX_UID_LENGTH - 1}}}", re.ASCII)
_UNIQUE_KEYS = {
    "STUDY": "StudyInstanceUID",
    "SERIES": "SeriesInstanceUID",
    "IMAGE": "SOPInstanceUID",
}
# These say nothing about the one study or query, so they do not count against it.
_OUTAGE_STATUSES = (
    *range(HTTPStatus.MULTIPLE_CHOICES, HTTPStatus.BAD_REQUEST),
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
)

_Search = Callable[..., list[Any]]


class DicomWebArchive(Archive):
    def __init__(self, client: "DICOMwebClient", session: ArchiveSession, intake: Intake) -> None:
        self._client = client
        self._session = session
        self._intake = intake

    def retrieve(self, study: str, series: str | None) -> None:
        """Ask for the images as they are stored, and if that will not do, uncompressed."""
        url = f"{self._session.url}/studies/{self._checked_uid(study)}"
        url += f"/series/{self._checked_uid(series)}" if series else ""
        with self._requesting():
            try:
                refusals = self._download(url, study, _ACCEPT_AS_STORED)
                repeats = any(each.reason is FailureReason.UNSUPPORTED_SYNTAX for each in refusals)
            except StatusError as error:
                if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    raise QueryRetrieveError(error.problem, _STUDY_NOT_FOUND) from None
                if error.status != HTTPStatus.NOT_ACCEPTABLE:
                    raise
                repeats = True
            if repeats:
                refusals = self._download(url, study, _ACCEPT_UNCOMPRESSED)
        if refusals:
            raise QueryRetrieveError(
                f"Densa has refused what {self._session.url} sent.", refusals[0].cause
            )

    def nothing_arrived_error(self) -> QueryRetrieveError:
        return QueryRetrieveError(f"{self._session.url} has sent no image.", "Check its log.")

    def _download(self, url: str, study: str, accept: str) -> list[Refusal]:
        """dicomweb-client would parse each instance in memory, and miss a body that is cut off."""
        session = self._session
        headers = {"Accept": accept, "Accept-Encoding": "identity"}
        timeout = HANDSHAKE_SECONDS, RETRIEVE_SECONDS
        arrival = Arrival(sender=session.url, fetched=True)
        with (
            session.get(url, headers=headers, stream=True, timeout=timeout) as response,
            InstanceReceiver(self._intake, arrival, study) as instances,
        ):
            if response.status_code == HTTPStatus.NO_CONTENT:
                return []
            _, parameters = parse_media_type(response.headers.get("Content-Type"))
            try:
                reader = MultipartReader(parameters.get("boundary", ""), instances, "")
                for chunk in session.chunks(response):
                    reader.write(chunk)
                reader.finish()
            except InputError as error:
                raise QueryRetrieveError(
                    f"{session.url} has not sent a study whole. {error.problem}", "Check its log."
                ) from None
        return [each.refusal for each in instances.outcomes if each.refusal]

    def _find(self, level: str, **keys: str) -> Matches:
        """Read pages until one is empty, since an archive may return fewer than it is asked for."""
        search, unique_key = self._search_at(level, keys), _UNIQUE_KEYS[level]
        found: dict[str, Dataset] = {}
        offset = 0
        while page := self._page(search, [*keys], offset):
            known, offset = len(found), offset + len(page)
            found |= {get_text(each, unique_key): each for each in page}
            if len(found) >= MAX_FIND_MATCHES:
                return Matches([*found.values()], cut_short=True)
            if len(found) == known:  # the archive ignores the offset
                break
        is_in_order = len(found) == offset
        is_complete = is_in_order and bool(keys.get("StudyDate")) and self._lists_more_than(offset)
        return Matches([*found.values()], cut_short=False, is_complete=is_complete)

    def _search_at(self, level: str, keys: dict[str, str]) -> _Search:
        """As in a C-FIND, a key with a value is matched, and one without is only returned."""
        client, fields = self._client, [keyword for keyword in keys if not keys[keyword]]
        if level == "STUDY":
            filters = {keyword: value for keyword, value in keys.items() if value}
            return partial(client.search_for_studies, fields=fields, search_filters=filters)
        study = self._checked_uid(keys["StudyInstanceUID"])
        if level == "SERIES":
            return partial(client.search_for_series, study, fields=fields)
        series = self._checked_uid(keys["SeriesInstanceUID"])
        return partial(client.search_for_instances, study, series, fields=fields)

    def _lists_more_than(self, count: int) -> bool:
        """Whether a wider search gets past this count, so that no limit can have ended there.

        Orthanc silently limits the matches of all pages together: to its LimitFindResults, and in a
        search by modality also to the size of one page.
        """
        search = self._search_at("STUDY", {"ModalitiesInStudy": "MG"})
        with suppress(QueryRetrieveError):
            return count == 0 or bool(self._page(search, [], count, limit=1))
        return False

    def _page(
        self, search: _Search, keywords: Sequence[str], offset: int, limit: int = PAGE_SIZE
    ) -> list[Dataset]:
        with self._requesting():
            try:
                return [_dataset(each, keywords) for each in search(limit=limit, offset=offset)]
            except StatusError as error:
                if offset and error.status == HTTPStatus.NOT_FOUND:
                    return []
                raise
            except (ValueError, TypeError, AttributeError, RecursionError):
                raise NoAnswerError(
                    f"The matches of {self._session.url} cannot be read.", "Check its log."
                ) from None

    def _checked_uid(self, uid: str) -> str:
        """A UID comes from the archive or from an image, and must not change the path's meaning."""
        if not _UID_IN_PATH.fullmatch(uid):
            raise QueryRetrieveError(
                "A UID has characters that a URL cannot carry.", "Have the archive send the study."
            )
        return uid

    @contextmanager
    def _requesting(self) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            if error.status in _OUTAGE_STATUSES:
                raise
            self.is_open &= error.status < HTTPStatus.INTERNAL_SERVER_ERROR
            raise QueryRetrieveError(error.problem, error.remedy) from None
        except NoAnswerError as error:
            self.is_open = False
            raise QueryRetrieveError(error.problem, error.remedy) from None


@contextmanager
def open_dicomweb_archive(archive: ArchiveConfig, intake: Intake) -> Iterator[DicomWebArchive]:
    with open_archive_client(archive) as (client, session):
        yield DicomWebArchive(client, session, intake)


def probe_archive(archive: ArchiveConfig) -> None:
    """Search for a study that nobody has. Raise a DensaError unless the archive answers."""
    with ArchiveSession(archive) as session:
        query = {"AccessionNumber": PROBE_ACCESSION, "limit": "1"}
        session.get(f"{session.url}/studies", params=query, timeout=HANDSHAKE_SECONDS)


def _dataset(match: dict[str, Any], keywords: Sequence[str]) -> Dataset:
    """Take only these attributes, as text, so that an invalid value loses no match."""
    dataset = Dataset()
    for keyword in keywords:
        values = (match.get(Tag(keyword).json_key) or {}).get("Value") or []
        texts = [str(each or "") for each in (values if isinstance(values, list) else [values])]
        dataset.add(DataElement(keyword, "LO", "\\".join(texts), validation_mode=config.IGNORE))
    return dataset
